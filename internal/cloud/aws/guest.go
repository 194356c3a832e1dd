package aws

import (
	"cmp"
	"context"
	"encoding/base64"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/berth/berth/internal/cloud"
)

// GetAccess implements cloud.GuestLocator.
func (d *Driver) GetAccess(ctx context.Context, serverID string) (cloud.Access, error) {
	i, err := d.getInstance(ctx, serverID)
	// An IPv6 address serves as both, since it is the same inside and outside the VPC.
	ipv6 := findMainIPv6Address(i)
	access := cloud.Access{PrivateAddress: cmp.Or(orZero(i.PrivateIpAddress), ipv6), PublicAddress: cmp.Or(orZero(i.PublicIpAddress), ipv6)}
	if strings.EqualFold(string(i.Platform), "windows") {
		access.UnsupportedReason = cloud.RunsWindows
	}
	return access, err
}

// GetHostKeys implements cloud.GuestLocator. Only a Nitro instance supports Latest; for others, the console output is minutes old.
func (d *Driver) GetHostKeys(ctx context.Context, serverID string) ([]string, error) {
	out, err := d.ec2.GetConsoleOutput(ctx, &ec2.GetConsoleOutputInput{InstanceId: &serverID, Latest: new(true)})
	if hasCode(err, "UnsupportedOperation") {
		out, err = d.ec2.GetConsoleOutput(ctx, &ec2.GetConsoleOutputInput{InstanceId: &serverID})
	}
	console, _ := base64.StdEncoding.DecodeString(orZero(orZero(out).Output)) // Malformed output is treated as having no keys.
	return cloud.ParseConsoleHostKeys(string(console)), d.classifyForServer(ctx, serverID, err)
}

// wholeDiskPattern matches a device name that Xen presents as a whole disk, and captures its letters.
var wholeDiskPattern = regexp.MustCompile(`^(?:/dev/)?(?:sd|xvd)([a-z]+)$`)

// GetSerials implements cloud.GuestLocator. On a Xen instance, disks have no serial number,
// and the guest script reports "xen:" and the letters of the attachment's device name instead.
func (*Driver) GetSerials(a cloud.Attachment) []string {
	serials := []string{strings.Replace(a.Volume, "-", "", 1), a.Volume}
	if match := wholeDiskPattern.FindStringSubmatch(a.Device); match != nil {
		serials = append(serials, "xen:"+match[1])
	}
	return serials
}
