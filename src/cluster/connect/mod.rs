//! From kubectl's flags and the kubeconfig to a cluster that answers.

mod first_call;
mod kubeconfig;

use anyhow::{Result, anyhow};
use kube::client::{AuthError, RustlsTlsError};
use kube::{Client, Config};
use rustls::CertificateError;

pub use self::first_call::{OutOfReach, verified};
pub use self::kubeconfig::{ConnectionNames, KubectlFlags};

pub fn client_for(config: Config) -> Result<Client> {
    Client::try_from(config).map_err(|error| {
        if let kube::Error::RustlsTls(RustlsTlsError::InvalidPrivateKey(cause)) = &error
            && let rustls::Error::InvalidCertificate(CertificateError::Other(other)) = cause
            && other.0.downcast_ref() == Some(&webpki::Error::UnsupportedCertVersion)
        {
            return anyhow!(
                "your client certificate is X.509 version 1, which kubectl takes and our TLS library does not. Have it \
                 signed again with an extension, such as extendedKeyUsage=clientAuth, or give --token"
            );
        }
        // Its own words would quote the plugin's standard output, which may hold a token.
        if let kube::Error::Auth(AuthError::AuthExecRun { cmd, out }) = &error {
            let complaint = String::from_utf8_lossy(&out.stderr);
            return anyhow!(
                "the credential plugin {cmd} failed ({}); log in to the cluster again. {}",
                out.status,
                complaint.trim()
            );
        }
        anyhow::Error::new(error).context("the credentials for the cluster can't be used")
    })
}
