# Seven servers with two volumes each, on a backend that cannot delete a mapped volume.
# A destroy goes on to the servers and volumes only once Nova and Cinder agree on each detach.

terraform {
  required_providers {
    openstack = { source = "terraform-provider-openstack/openstack" }
    berth     = { source = "berth/berth" }
  }
}

variable "image_id" { type = string }
variable "flavor_id" { type = string }
variable "network_id" { type = string }
variable "volume_type" { type = string }

resource "openstack_compute_instance_v2" "node" {
  count     = 7
  name      = "node-${count.index}"
  image_id  = var.image_id
  flavor_id = var.flavor_id

  network {
    uuid = var.network_id
  }
}

resource "openstack_blockstorage_volume_v3" "data" {
  count       = 14
  name        = "data-${count.index}"
  size        = 1
  volume_type = var.volume_type
}

resource "berth_attachment" "data" {
  count  = 14
  cloud  = "openstack"
  server = openstack_compute_instance_v2.node[floor(count.index / 2)].id
  volume = openstack_blockstorage_volume_v3.data[count.index].id

  # For a detach, where berth has no SSH to the guest.
  allow_stop = true
}
