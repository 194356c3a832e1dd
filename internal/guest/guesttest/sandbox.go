// Package guesttest creates guests for the real guest script. A guest has private mount and PID
// namespaces and a root filesystem of its own, and its disks are loop devices. It needs root on Linux.
package guesttest

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/berth/berth/internal/process"
)

// initScript is PID 1 of a sandbox. It puts a writable overlay on the host's root filesystem, so that the sandbox cannot
// change the host's files, and hides all devices until PlugDisk adds them. It then prints its PID on the
// host, and runs until its standard input closes. Ignoring SIGCHLD makes the kernel reap orphaned processes.
const initScript = `set -e
read -r outer_pid _ </proc/self/stat
mount -t tmpfs layers "$1"
cd "$1"
mkdir upper work root
mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work root root
cd root
mount -t proc proc proc
mount -t sysfs -o ro sys sys
for dir in sys/block dev run; do mount -t tmpfs -o mode=755 tmpfs $dir; done
cp -a /dev/null /dev/zero /dev/urandom /dev/random /dev/tty dev/
printf '# Nothing yet.\n' >etc/fstab
mkdir -p old
pivot_root . old
umount -l /old
mount --make-rshared /
echo "$outer_pid"
exec env --ignore-signal=CHLD cat`

// Sandbox is a running guest. It implements guest.Channel, and ignores the server ID.
type Sandbox struct {
	unshare *process.Process
	// initPID is the host's ID of the sandbox's PID 1.
	initPID string
}

// Output is the result of a script.
type Output struct {
	Stdout, Stderr string
	// Exit is the exit status, or -1 if the script could not be started.
	Exit int
}

// NewSandbox starts a guest with no disks. Its root filesystem is mounted on directory, in its own mount namespace only.
func NewSandbox(directory string) (*Sandbox, error) {
	command := process.NewCommand(context.Background(), nil, "unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "-c", initScript, "init", directory)
	unshare, initPID, err := process.StartAndAwaitLine(command, "")
	if err != nil {
		return nil, fmt.Errorf("a sandbox needs root and overlayfs: %w", err)
	}
	return &Sandbox{unshare: unshare, initPID: initPID}, nil
}

// Close ends PID 1, which makes the kernel kill every process in the guest. It may be called repeatedly.
func (s *Sandbox) Close() {
	_ = s.unshare.CloseStdin() // The exit status of PID 1 has no meaning.
}

// HostPath returns the path by which the host reaches the guest's file name.
func (s *Sandbox) HostPath(name string) string { return "/proc/" + s.initPID + "/root" + name }

// ExecScript runs script as root in the guest, with args as its positional parameters.
func (s *Sandbox) ExecScript(script string, args ...string) Output {
	var stdout, stderr bytes.Buffer
	shell := exec.Command("nsenter", append([]string{"--target", s.initPID, "--mount", "--pid", "sh", "-s", "--"}, args...)...)
	shell.Env = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}
	shell.Stdin, shell.Stdout, shell.Stderr = strings.NewReader(script), &stdout, &stderr
	if err := shell.Run(); shell.ProcessState == nil {
		return Output{Stderr: err.Error(), Exit: -1}
	}
	return Output{Stdout: stdout.String(), Stderr: stderr.String(), Exit: shell.ProcessState.ExitCode()}
}

// RunScript is ExecScript under `set -e`. It returns the trimmed standard output, or an error if a command fails.
func (s *Sandbox) RunScript(script string, args ...string) (string, error) {
	output := s.ExecScript("set -e\n"+script, args...)
	if output.Exit != 0 {
		return "", fmt.Errorf("exit %d from %q: %s", output.Exit, script, output.Stderr)
	}
	return strings.TrimSpace(output.Stdout), nil
}

// PlugDisk adds disk and its partitions to the guest's /dev and /sys/block. If serial is empty, the disk has no serial number.
func (s *Sandbox) PlugDisk(disk *Disk, serial string) error {
	_, err := s.RunScript(`
		mkdir -p "/sys/block/.$1"
		ln -s "/sys/class/block/$1"/* "/sys/block/.$1/"
		[ -z "$2" ] || printf %s "$2" >"/sys/block/.$1/serial"
		for node in "/sys/class/block/$1" "/sys/class/block/$1"p*; do
			[ ! -e "$node" ] || mknod "/dev/${node##*/}" b $(tr : ' ' <"$node/dev")
		done
		mv "/sys/block/.$1" "/sys/block/$1"`, disk.Name(), serial)
	return err
}

// UnplugDisk removes disk and its partitions from the guest's /dev and /sys/block.
func (s *Sandbox) UnplugDisk(disk *Disk) error {
	_, err := s.RunScript(`rm -rf "/sys/block/$1" "/dev/$1" "/dev/$1"p*`, disk.Name())
	return err
}

// CheckPresent implements guest.Channel.
func (*Sandbox) CheckPresent(context.Context, string) error { return nil }

// CheckReady implements guest.Channel.
func (*Sandbox) CheckReady(context.Context, string) error { return nil }

// Run implements guest.Channel. It treats any output on standard error as a failure, since berth's script must write none.
func (s *Sandbox) Run(_ context.Context, _, script string, _ time.Duration) (string, error) {
	output := s.ExecScript(script)
	if output.Exit != 0 || output.Stderr != "" {
		return "", fmt.Errorf("exit %d: %s%s", output.Exit, output.Stderr, output.Stdout)
	}
	return output.Stdout, nil
}
