# Scaleway takes local volumes only on a stopped server. These three share one stop and one start.

terraform {
  required_providers {
    scaleway = { source = "scaleway/scaleway" }
    berth    = { source = "berth/berth" }
  }
}

resource "scaleway_instance_server" "db" {
  type  = "DEV1-L"
  image = "ubuntu_noble"

  root_volume {
    volume_type = "l_ssd"
    size_in_gb  = 20
  }

  lifecycle {
    ignore_changes = [additional_volume_ids, tags]
  }
}

resource "scaleway_instance_volume" "data" {
  count      = 3
  type       = "l_ssd"
  size_in_gb = 20
}

resource "berth_attachment" "data" {
  count      = 3
  cloud      = "scaleway"
  server     = scaleway_instance_server.db.id
  volume     = scaleway_instance_volume.data[count.index].id
  allow_stop = true
}
