terraform {
  required_providers {
    aws = { source = "hashicorp/aws" }
  }
}

variable "region" { type = string }
variable "image" { type = string }
variable "attached" { type = number }
variable "stop_first" { type = bool }

locals {
  # Taken from the instance, the zone would make the volumes be replaced with it.
  zone    = "${var.region}a"
  letters = "fghijklmnopqrstuvwxyz"
}

resource "aws_instance" "server" {
  ami               = var.image
  instance_type     = "m5.large"
  availability_zone = local.zone

  # The simulator names an instance that has no name, which would show as drift.
  tags = { Name = "tofu" }
}

resource "aws_ebs_volume" "data" {
  count             = 8
  availability_zone = local.zone
  type              = "gp3"
  size              = 8
}

resource "aws_volume_attachment" "data" {
  count       = var.attached
  instance_id = aws_instance.server.id
  volume_id   = aws_ebs_volume.data[count.index].id
  device_name = "/dev/sd${substr(local.letters, count.index, 1)}"

  stop_instance_before_detaching = var.stop_first
}
