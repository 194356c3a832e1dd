package gce

import (
	"fmt"
	"path"
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

const declarationKey = "gce-container-declaration"

// declaredDisk is a disk that a container VM mounts. The VM's agent matches the
// declaration's pdName against device names, not disk names.
type declaredDisk struct {
	device     string
	isWritable bool
}

type declaration []declaredDisk

func parseDeclaration(text string) (declaration, error) {
	var pod struct {
		Spec struct {
			Containers []struct {
				Mounts []struct {
					Name     string
					ReadOnly bool `yaml:"readOnly"`
				} `yaml:"volumeMounts"`
			}
			Volumes []struct {
				Name string
				Disk struct {
					Name string `yaml:"pdName"`
				} `yaml:"gcePersistentDisk"`
			}
		}
	}
	// The parser's error would quote the declaration, which may hold secrets.
	if yaml.Unmarshal([]byte(text), &pod) != nil {
		return nil, fault.Errorf(fault.Invalid, "the %s is not a container declaration in YAML; correct it", declarationKey)
	}
	var disks declaration
	for _, volume := range pod.Spec.Volumes {
		disk := declaredDisk{device: volume.Disk.Name}
		for _, container := range pod.Spec.Containers {
			for _, mount := range container.Mounts {
				disk.isWritable = disk.isWritable || mount.Name == volume.Name && !mount.ReadOnly
			}
		}
		if disk.device != "" {
			disks = append(disks, disk)
		}
	}
	return disks, nil
}

// getDeclaration returns the container declaration in an existing VM's metadata. A malformed one counts as empty.
func getDeclaration(metadata map[string]string) declaration {
	disks, _ := parseDeclaration(metadata[declarationKey])
	return disks
}

// findConflict returns why the container could not use the attachment a, or "". all has every attachment of the VM.
func (disks declaration) findConflict(a cloud.Attachment, all []cloud.Attachment) string {
	for _, disk := range disks {
		served := slices.ContainsFunc(all, func(other cloud.Attachment) bool { return other.Device == disk.device })
		switch {
		case a.Device == disk.device && a.ReadOnly && disk.isWritable:
			return fmt.Sprintf("the %s mounts %s read-write, so it cannot be read-only", declarationKey, disk.device)
		case path.Base(a.Volume) == disk.device && !served:
			return fmt.Sprintf("the container looks for it under the device name %s, as the %s says, not %s", disk.device, declarationKey, a.Device)
		}
	}
	return ""
}

func (disks declaration) describeMisconfiguration(a cloud.Attachment, all []cloud.Attachment) string {
	reason := disks.findConflict(a, all)
	if reason == "" {
		return ""
	}
	return fmt.Sprintf("%s; run `berth detach --cloud CLOUD --server %s --allow-stop %s`, then `berth attach --cloud CLOUD --server %[2]s %[3]s`", reason, a.Server, a.Volume)
}

// inspectVolumes reports each declared disk that the container would not find, or could not use, at its first boot.
func (disks declaration) inspectVolumes(serverID string, volumes []cloud.Attachment) (findings []cloud.Finding) {
	for _, a := range volumes {
		a.Server = serverID
		if reason := disks.describeMisconfiguration(a, volumes); reason != "" {
			findings = append(findings, cloud.Finding{Code: cloud.VolumeMisconfigured, Resource: a.Volume, Reason: reason})
		}
	}
	for _, disk := range disks {
		if !slices.ContainsFunc(volumes, func(a cloud.Attachment) bool { return a.Device == disk.device }) {
			findings = append(findings, cloud.Finding{Code: cloud.ContainerVolumeMissing, Resource: serverID, Feature: declarationKey, Device: disk.device})
		}
	}
	return findings
}
