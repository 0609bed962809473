# From a cluster with tillerguard and no Tiller to a configured helm provider: setup, then Tiller, then a login.
# It needs tillerguard, kubectl and Helm 2.16 on PATH. A provider can't wait for a resource, so apply in two steps:
#
#   terraform apply -target=null_resource.tiller
#   terraform apply

terraform {
  required_providers {
    # The last release for Helm 2.
    helm     = { source = "hashicorp/helm", version = "~> 0.10.6" }
    external = { source = "hashicorp/external" }
    null     = { source = "hashicorp/null" }
  }
}

variable "namespace" {
  type    = string
  default = "team"
}

resource "null_resource" "tiller" {
  triggers = { namespace = var.namespace }

  provisioner "local-exec" {
    environment = { TILLER_NAMESPACE = var.namespace }
    # helm init --wait has no certificate, so kubectl does the waiting.
    command = <<-SH
      set -e
      tillerguard setup --yes
      helm init --skip-refresh --service-account tiller \
        --override 'spec.template.spec.containers[0].command={/tiller,--storage=secret}'
      kubectl -n "$TILLER_NAMESPACE" rollout status deployment/tiller-deploy
    SH
  }
}

# It gets a new certificate only when the old one nears its end. The key stays out of Terraform's state.
data "external" "login" {
  program = ["tillerguard", "login", "-n", null_resource.tiller.triggers.namespace, "--home", "${path.root}/.helm", "-o", "json"]
}

provider "helm" {
  namespace          = data.external.login.result.namespace
  install_tiller     = false
  enable_tls         = true
  ca_certificate     = file(data.external.login.result.ca_certificate_file)
  client_certificate = file(data.external.login.result.client_certificate_file)
  client_key         = file(data.external.login.result.client_key_file)
}
