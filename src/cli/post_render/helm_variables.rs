//! The variables by which Helm chooses a cluster and a user. A post-renderer inherits them, and must read that cluster.

use clap::Arg;

/// Lets a connection flag default to Helm's variable for it.
pub fn as_default(flag: Arg) -> Arg {
    let variable = match flag.get_long() {
        Some("context") => "HELM_KUBECONTEXT",
        Some("server") => "HELM_KUBEAPISERVER",
        Some("token") => "HELM_KUBETOKEN",
        Some("as") => "HELM_KUBEASUSER",
        Some("as-group") => "HELM_KUBEASGROUPS",
        Some("certificate-authority") => "HELM_KUBECAFILE",
        Some("tls-server-name") => "HELM_KUBETLS_SERVER_NAME",
        Some("insecure-skip-tls-verify") => "HELM_KUBEINSECURE_SKIP_TLS_VERIFY",
        _ => return flag,
    };
    let value = std::env::var_os(variable).unwrap_or_default();
    match variable {
        // Under one of its plugins, Helm sets them all, most of them to nothing.
        _ if value.is_empty() => flag,
        "HELM_KUBEINSECURE_SKIP_TLS_VERIFY" => {
            let is_true_to_go = ["1", "t", "T", "true", "True", "TRUE"].iter().any(|word| value == *word);
            if is_true_to_go { flag.default_value("true") } else { flag }
        }
        "HELM_KUBEASGROUPS" => flag.env(variable).value_delimiter(','),
        _ => flag.env(variable).hide_env_values(true),
    }
}
