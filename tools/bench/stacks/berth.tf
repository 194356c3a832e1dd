variable "cloud" { type = string }
variable "server" { type = string }
variable "volumes" { type = string }

resource "berth_attachment" "data" {
  for_each = toset(split(",", var.volumes))
  cloud    = var.cloud
  server   = var.server
  volume   = each.key
}
