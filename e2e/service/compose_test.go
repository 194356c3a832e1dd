//go:build e2e

package service_test

import (
	"context"
	"encoding/json"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/process"
)

type service struct {
	Image       string
	Command     []string
	Entrypoint  []string
	Environment map[string]string
	Restart     string
	Healthcheck struct{ Test []string }
	Ports       []struct {
		HostIP string `json:"host_ip"`
	}
}

func readComposeServices(t *testing.T) map[string]service {
	t.Helper()
	var file struct{ Services map[string]service }
	require.NoError(t, json.Unmarshal([]byte(runScript(t, "docker-compose --profile sim config --format json")), &file))
	return file.Services
}

func TestComposePinsImagesHasHealthChecksAndBindsToLoopback(t *testing.T) {
	for name, s := range readComposeServices(t) {
		assert.Regexp(t, `^$|:\d+\.\d+`, s.Image, name)
		assert.Equal(t, s.Restart == "unless-stopped", len(s.Healthcheck.Test) > 0, name)
		for _, port := range s.Ports {
			assert.Equal(t, "127.0.0.1", port.HostIP, name)
		}
	}
}

func TestComposesCommandsAsPlainProcesses(t *testing.T) {
	services, home := readComposeServices(t), t.TempDir()
	berthtest.StartProcess(t, nil, "temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1")
	// Compose runs this script at every start, so it must also succeed when the namespace exists.
	for range 2 {
		waitUntilScriptSucceeds(t, "sh deploy/temporal/namespace.sh")
	}
	// startService runs a service's command as a process. It substitutes local values for the host name, the volume and the port that its container would have.
	startService := func(name, port string, env ...string) {
		localizer := strings.NewReplacer("temporal:", "127.0.0.1:", "/var/lib/berth", home, ":9300", ":"+port)
		for key, value := range services[name].Environment {
			env = append(env, key+"="+localizer.Replace(value))
		}
		args := strings.Fields(localizer.Replace(strings.Join(services[name].Command, " ")))
		command := process.NewCommand(context.Background(), append(env, "BERTH_CONFIG="), "berth", args...)
		command.Dir = repositoryRoot + "/deploy/worker"
		p := berthtest.StartCommand(t, command)
		t.Cleanup(func() {
			assert.NoError(t, p.SendSignal(syscall.SIGTERM))
			assert.NoError(t, p.Wait(), "%s stops cleanly", name)
		})
		waitUntilScriptSucceeds(t, localizer.Replace(strings.Join(services[name].Healthcheck.Test[1:], " ")))
	}
	const simulatorQueueSetting = "BERTH_TASK_QUEUE=berth-sim"
	startService("worker", "9301")
	startService("sim", "9302")
	startService("grpc", "9303", simulatorQueueSetting)
	assert.NotContains(t, runScript(t, "berth doctor"), "search attributes")

	grpcurl := func(flags, method string) string {
		return "grpcurl -cacert " + home + "/grpc/cert.pem -authority grpc " + flags + " " + nonLoopbackAddress + ":7300 " + method
	}
	token := `-H "authorization: Bearer $(cat ` + home + `/grpc/token)"`
	waitUntilScriptSucceeds(t, grpcurl(token, "berth.v1.Berth/List"))
	for _, invalidHeader := range []string{"", `-H "authorization: Bearer wrong"`} {
		for _, method := range []string{"List", "Watch"} {
			errorOutput, err := tryScript(t, grpcurl("-proto api/berth.proto "+invalidHeader, "berth.v1.Berth/"+method))
			require.Error(t, err)
			assert.Contains(t, errorOutput, "Unauthenticated")
		}
	}
	runScript(t, grpcurl(token+` -d '{"request_id":"one","cloud":"aws","server":"web-1","volumes":[{"id":"logs"}]}'`, "berth.v1.Berth/Attach"))
	assert.Contains(t, runScript(t, grpcurl(token+` -d '{"id":"one"}'`, "berth.v1.Berth/Wait")), `"state": "done"`)

	metrics := runScript(t, "wget -qO- http://127.0.0.1:9302/metrics")
	for _, name := range []string{"operation_seconds_count", "step_seconds_count", "lock_wait_seconds_count", "cloud_calls_total"} {
		assert.Regexp(t, `(?m)^berth_`+name+`\{.*\} [1-9]`, metrics)
	}
}
