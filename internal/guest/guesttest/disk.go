package guesttest

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/berth/berth/internal/process"
)

// Disk is a loop device.
type Disk struct {
	// Path is the device's path, which is the same on the host and in a sandbox.
	Path string
}

// NewDisk returns a blank disk that is just large enough for XFS. Its backing file is created in dir.
func NewDisk(dir string) (*Disk, error) {
	const size = 320 << 20
	file, err := os.CreateTemp(dir, "disk-")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(file.Truncate(size), file.Close()); err != nil {
		return nil, err
	}
	return NewDiskOnDevice(file.Name())
}

// NewDiskOnDevice returns a loop device on a file or another device.
func NewDiskOnDevice(backing string) (*Disk, error) {
	path, err := RunOnHost("losetup", "--find", "--show", "--partscan", backing)
	return &Disk{Path: path}, err
}

// Name returns the kernel's name of the device, such as "loop3".
func (d *Disk) Name() string { return filepath.Base(d.Path) }

// IsFree reports whether the host can open the device exclusively, which fails while it is mounted or held in any namespace.
func (d *Disk) IsFree() bool {
	file, err := os.OpenFile(d.Path, os.O_RDONLY|syscall.O_EXCL, 0)
	return err == nil && file.Close() == nil
}

// Close detaches the loop device. The kernel defers that until the last user has closed the device.
func (d *Disk) Close() error {
	_, err := RunOnHost("losetup", "--detach", d.Path)
	return err
}

// RunOnHost runs a program outside any sandbox, and returns its trimmed standard output.
func RunOnHost(program string, args ...string) (string, error) {
	output, err := process.Run(process.NewCommand(context.Background(), nil, program, args...))
	return strings.TrimSpace(output), err
}
