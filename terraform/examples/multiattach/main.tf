# One volume on two servers. Nova refuses two attaches of it at once, so berth takes
# them in turn, and they need no depends_on.

terraform {
  required_providers {
    openstack = { source = "terraform-provider-openstack/openstack" }
    berth     = { source = "berth/berth" }
  }
}

variable "image_id" { type = string }
variable "flavor_id" { type = string }
variable "network_id" { type = string }

variable "volume_type" {
  description = "One that allows multiattach."
  type        = string
}

resource "openstack_compute_instance_v2" "node" {
  count     = 2
  name      = "node-${count.index}"
  image_id  = var.image_id
  flavor_id = var.flavor_id

  network {
    uuid = var.network_id
  }
}

resource "openstack_blockstorage_volume_v3" "shared" {
  name        = "shared"
  size        = 1
  volume_type = var.volume_type
}

resource "berth_attachment" "shared" {
  count  = 2
  cloud  = "openstack"
  server = openstack_compute_instance_v2.node[count.index].id
  volume = openstack_blockstorage_volume_v3.shared.id

  # For a detach, where berth has no SSH to the guest.
  allow_stop = true
}
