//go:build e2e

package service_test

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/local"
	"github.com/berth/berth/internal/process"
)

// shortestGracePeriod is how long the units and the manifests let a process take to stop, less the gateway's preStop hook.
const shortestGracePeriod = 55 * time.Second

// startUntilCleanup starts a shell command. The test's cleanup checks that SIGTERM stops it cleanly within the grace period.
func startUntilCleanup(t *testing.T, command string, env ...string) *process.Process {
	t.Helper()
	p := berthtest.StartProcess(t, env, "sh", "-c", "exec "+command)
	t.Cleanup(func() {
		start := time.Now()
		assert.NoError(t, p.Stop(syscall.SIGTERM), command)
		assert.Less(t, time.Since(start), shortestGracePeriod, command)
	})
	return p
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
}

// writeGatewayCredentials writes a new certificate, key and token. It returns a command that calls the gateway with them.
func writeGatewayCredentials(t *testing.T, tlsDirectory, tokenFile string) (call string) {
	t.Helper()
	token := rand.Text()
	writeFile(t, tokenFile, token)
	runScript(t, `mkdir -p "$DIR"; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=berth `+
		`-addext subjectAltName=IP:`+nonLoopbackAddress+` -keyout "$DIR/tls.key" -out "$DIR/tls.crt"`, "DIR="+tlsDirectory)
	return fmt.Sprintf("grpcurl -cacert %s/tls.crt -H 'authorization: Bearer %s' %s:7300 berth.v1.Berth/List", tlsDirectory, token, nonLoopbackAddress)
}

func TestUnitsAndManifestsAsPlainProcesses(t *testing.T) {
	berthtest.StartTemporal(t, local.TemporalOptions{Port: 7233})
	t.Run("systemd", testSystemdUnits)
	t.Run("Kubernetes", testKubernetesManifests)
}

func testSystemdUnits(t *testing.T) {
	root := t.TempDir()
	localizer := strings.NewReplacer("/usr/local/bin/berth", berthtest.BuildBerth(t), "/etc/", root+"/etc/", "\\\n", "")
	readSetting := func(unit, key string) string {
		text, err := os.ReadFile(filepath.Join(repositoryRoot, "deploy/systemd", unit))
		require.NoError(t, err)
		// systemd-analyze requires that the program exists, so it checks a copy with local paths.
		localized := localizer.Replace(string(text))
		writeFile(t, filepath.Join(root, unit), localized)
		match := regexp.MustCompile(`(?m)^` + key + `=(.*)$`).FindStringSubmatch(localized)
		require.NotNil(t, match, "%s has no %s", unit, key)
		return match[1]
	}
	writeFile(t, root+"/etc/berth/berth.yaml", "")
	gatewayDirectory := root + "/etc/berth-gateway"
	call := writeGatewayCredentials(t, gatewayDirectory, gatewayDirectory+"/token")

	startUntilCleanup(t, readSetting("berth-worker.service", "ExecStart"))
	gateway := startUntilCleanup(t, readSetting("berth-gateway.service", "ExecStart"))

	for _, unit := range []string{"berth-worker.service", "berth-gateway.service"} {
		assert.Empty(t, runScript(t, "systemd-analyze verify "+filepath.Join(root, unit)), "an unknown key is only a warning")
		runScript(t, "systemd-analyze security --offline=true --threshold=15 deploy/systemd/"+unit)
	}
	for _, check := range []string{"wget -qO- http://127.0.0.1:9300/readyz", "wget -qO- http://127.0.0.1:9301/readyz", "berth doctor", call} {
		waitUntilScriptSucceeds(t, check)
	}

	renewedCall := writeGatewayCredentials(t, gatewayDirectory, gatewayDirectory+"/token")
	runScript(t, readSetting("berth-gateway.service", "ExecReload"), "MAINPID="+strconv.Itoa(gateway.PID()))
	waitUntilScriptSucceeds(t, renewedCall)
	output, err := tryScript(t, call)
	require.Error(t, err)
	assert.Contains(t, output, "Unauthenticated")
}

// manifest has the fields of a ConfigMap and a Deployment that are needed to run a container's command.
type manifest struct {
	Kind     string
	Metadata struct{ Name string }
	Data     map[string]string
	Spec     struct {
		Template struct {
			Spec struct {
				Containers []container
				Volumes    []struct {
					Name      string
					ConfigMap struct{ Name string } `yaml:"configMap"`
				}
			}
		}
	}
}

type container struct {
	Name    string
	Args    []string
	EnvFrom []struct {
		ConfigMapRef struct{ Name string } `yaml:"configMapRef"`
	} `yaml:"envFrom"`
	Ports []struct {
		Name          string
		ContainerPort int `yaml:"containerPort"`
	}
	VolumeMounts []struct {
		Name      string
		MountPath string `yaml:"mountPath"`
	} `yaml:"volumeMounts"`
	StartupProbe   probe `yaml:"startupProbe"`
	LivenessProbe  probe `yaml:"livenessProbe"`
	ReadinessProbe probe `yaml:"readinessProbe"`
}

type probe struct {
	HTTPGet struct{ Path, Port string } `yaml:"httpGet"`
}

// readManifests returns the Deployments that kustomize renders, and the data of each ConfigMap by its name.
func readManifests(t *testing.T) (deployments []manifest, configMaps map[string]map[string]string) {
	t.Helper()
	configMaps = map[string]map[string]string{}
	decoder := yaml.NewDecoder(strings.NewReader(runScript(t, "kubectl kustomize deploy/kubernetes")))
	for {
		var m manifest
		err := decoder.Decode(&m)
		if errors.Is(err, io.EOF) {
			return deployments, configMaps
		}
		require.NoError(t, err)
		switch m.Kind {
		case "Deployment":
			deployments = append(deployments, m)
		case "ConfigMap":
			configMaps[m.Metadata.Name] = m.Data
		}
	}
}

func testKubernetesManifests(t *testing.T) {
	deployments, configMaps := readManifests(t)
	require.Len(t, deployments, 2)
	for index, deployment := range deployments {
		pod, root := deployment.Spec.Template.Spec, t.TempDir()
		c := pod.Containers[0]
		// Each pod would have its own file system and its own port 9300.
		localizer := strings.NewReplacer("/etc/", root+"/etc/", "/run/", root+"/run/", ":9300", ":"+strconv.Itoa(9310+index), "temporal-frontend:", "127.0.0.1:")
		mountPaths, ports := map[string]string{}, map[string]int{}
		for _, mount := range c.VolumeMounts {
			mountPaths[mount.Name] = root + mount.MountPath
		}
		for _, port := range c.Ports {
			ports[port.Name] = port.ContainerPort
		}
		for _, volume := range pod.Volumes {
			for name, content := range configMaps[volume.ConfigMap.Name] {
				writeFile(t, filepath.Join(mountPaths[volume.Name], name), content)
			}
		}
		var env []string
		for name, value := range configMaps[c.EnvFrom[0].ConfigMapRef.Name] {
			env = append(env, name+"="+localizer.Replace(value))
		}
		var call string
		if c.Name == "gateway" {
			call = writeGatewayCredentials(t, mountPaths["tls"], mountPaths["token"]+"/token")
		}

		startUntilCleanup(t, "berth "+localizer.Replace(strings.Join(c.Args, " ")), env...)

		for _, p := range []probe{c.StartupProbe, c.LivenessProbe, c.ReadinessProbe} {
			// The kubelet probes the pod's address, which is not loopback.
			waitUntilScriptSucceeds(t, localizer.Replace(fmt.Sprintf("wget -qO- http://%s:%d%s", nonLoopbackAddress, ports[p.HTTPGet.Port], p.HTTPGet.Path)))
		}
		waitUntilScriptSucceeds(t, cmp.Or(call, "berth doctor"))
	}
}
