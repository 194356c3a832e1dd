package aws

import (
	"context"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/sts"
)

// stsTimeout bounds GetCallerIdentity, which gets no response in a network that reaches only EC2.
const stsTimeout = 2 * time.Second

// readAccount returns "ACCOUNT_ID/REGION". It takes the ID from the owner of any instance, which needs no further
// permission or endpoint, and asks STS only in a region without instances. It returns "" if STS then fails.
func readAccount(ctx context.Context, settings sdk.Config) (string, error) {
	const minPageSize = int32(5)
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	client := ec2.NewFromConfig(settings, ec2.WithAPIOptions(addResponseCheck))
	for pages := ec2.NewDescribeInstancesPaginator(client, &ec2.DescribeInstancesInput{MaxResults: new(minPageSize)}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return "", classifyError(err)
		}
		if len(page.Reservations) > 0 {
			if ownerID := orZero(page.Reservations[0].OwnerId); ownerID != "" {
				return ownerID + "/" + settings.Region, nil
			}
			break
		}
	}
	ctx, cancel = context.WithTimeout(ctx, stsTimeout)
	defer cancel()
	// A failure leaves the account unknown, and the worker then opens the driver again at its next use.
	identity, _ := sts.NewFromConfig(settings).GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if accountID := orZero(orZero(identity).Account); accountID != "" {
		return accountID + "/" + settings.Region, nil
	}
	return "", nil
}
