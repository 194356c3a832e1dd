package api_test

import (
	"context"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/berth/berth/api"
)

// This needs `berth serve` and `berth dev --sim` to be running.
func ExampleBerthClient() {
	conn, err := grpc.NewClient("127.0.0.1:7300", grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		fmt.Println(err)
		return
	}
	defer conn.Close()
	ctx, berth := context.Background(), api.NewBerthClient(conn)

	operation, err := berth.Attach(ctx, &api.AttachRequest{
		RequestId: "logs-to-web-1", Cloud: "aws", Server: "web-1", Volumes: []*api.AttachVolume{{Id: "logs"}},
	})
	if err == nil {
		operation, err = berth.Wait(ctx, &api.OperationRef{Id: operation.GetId()})
	}
	fmt.Println(operation.GetState(), operation.GetFailure().GetMessage(), err)
}
