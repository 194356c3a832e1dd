# A container VM looks for its disk under a device name that equals the disk's name. That is
# berth's default, and it refuses a name or a mode that contradicts the declaration.

terraform {
  required_providers {
    google = { source = "hashicorp/google" }
    berth  = { source = "berth/berth" }
  }
}

variable "zone" { type = string }
variable "container_image" { type = string }

resource "google_compute_disk" "data" {
  name = "app-data"
  zone = var.zone
  size = 10
}

resource "google_compute_instance" "app" {
  name         = "app"
  zone         = var.zone
  machine_type = "e2-small"

  boot_disk {
    initialize_params {
      image = "cos-cloud/cos-stable"
    }
  }

  network_interface {
    network = "default"
  }

  metadata = {
    gce-container-declaration = yamlencode({
      spec = {
        containers = [{ image = var.container_image, volumeMounts = [{ name = "data", mountPath = "/data" }] }]
        volumes    = [{ name = "data", gcePersistentDisk = { pdName = google_compute_disk.data.name, fsType = "ext4" } }]
      }
    })
  }

  lifecycle {
    ignore_changes = [attached_disk]
  }
}

# The container's agent runs at boot. If the first boot is ahead of the attach, restart the VM once.
resource "berth_attachment" "data" {
  cloud = "gce"
  # Unlike id, this changes when the instance is replaced.
  server     = google_compute_instance.app.instance_id
  volume     = "${var.zone}/${google_compute_disk.data.name}"
  allow_stop = true

  # A new disk would have the old one's name.
  lifecycle {
    replace_triggered_by = [google_compute_disk.data.disk_id]
  }
}
