# A database server gets a new image. berth stops the service and unmounts, through SSM,
# before the old instance goes, and mounts the volume on the new one once it has booted.

terraform {
  required_providers {
    aws   = { source = "hashicorp/aws" }
    berth = { source = "berth/berth" }
  }
}

variable "ami" { type = string }
variable "zone" { type = string }

variable "snapshot" {
  description = "The volume's first content. berth never formats, so it needs a filesystem."
  type        = string
}

variable "instance_profile" {
  description = "One that allows SSM. Without it, leave out mount and services."
  type        = string
}

provider "aws" {
  ignore_tags {
    key_prefixes = ["berth-"]
  }
}

resource "aws_instance" "db" {
  ami                  = var.ami
  instance_type        = "m5.large"
  availability_zone    = var.zone
  iam_instance_profile = var.instance_profile
  tags                 = { Name = "db" }
}

resource "aws_ebs_volume" "data" {
  # Taken from the instance, the zone would have the volume replaced with it.
  availability_zone = var.zone
  type              = "gp3"
  size              = 500
  snapshot_id       = var.snapshot
}

resource "berth_attachment" "data" {
  cloud    = "aws"
  server   = aws_instance.db.id
  volume   = aws_ebs_volume.data.id
  mount    = "/var/lib/postgresql"
  services = ["postgresql"]
}
