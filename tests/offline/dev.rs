use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::rc::Rc;

use serde_json::Value;
use tempfile::TempDir;

use crate::limits::capped;
use crate::support::https::{Client, Reply};
use crate::support::{Process, Run, program, tillerguard};

pub const CERTIFICATES: &str = "/apis/tillerguard.dev/v1/namespaces/team/clientcertificates";

/// `tillerguard dev` on free ports.
pub struct Dev {
    pub process: Process,
    pub folder: Rc<TempDir>,
    pub webhook: Client,
    /// Speaks as the front proxy.
    pub signer: Client,
    pub signer_address: String,
    guide: Vec<String>,
}

impl Dev {
    pub fn start(flags: &str) -> Self {
        Self::start_in(Rc::new(TempDir::with_prefix("it's a folder").unwrap()), flags)
    }

    pub fn start_in(folder: Rc<TempDir>, flags: &str) -> Self {
        let mut command =
            capped(&tillerguard(&format!("dev --webhook-addr 127.0.0.1:0 --signer-addr 127.0.0.1:0 {flags} --dir")));
        let mut process =
            Process(command.arg(folder.path()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        let lines = BufReader::new(process.0.stdout.take().unwrap()).lines().map(Result::unwrap);
        let guide: Vec<String> = lines.take_while(|line| !line.starts_with("Ctrl-C")).collect();
        let address = |line: usize| guide[line].split_once("https://").unwrap().1.to_owned();
        let read = |name: &str| std::fs::read_to_string(folder.path().join(name)).unwrap();
        let proxy = (read("front-proxy-client.crt"), read("front-proxy-client.key"));
        let webhook = Client::new(&address(0), &read("ca.crt"), None);
        let signer = Client::new(&address(1), &read("ca.crt"), Some((&proxy.0, &proxy.1)));
        Self { process, webhook, signer, signer_address: address(1), folder, guide }
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    pub fn request(&self, object: &Value) -> Reply {
        self.signer.post(CERTIFICATES, "X-Remote-User: developer\r\n", object.to_string())
    }
}

#[test]
fn both_services_answer_their_probes() {
    let dev = Dev::start("");
    for path in ["/healthz", "/readyz"] {
        assert_eq!([dev.webhook.get(path).code, dev.signer.get(path).code], [200, 200]);
    }
}

#[test]
fn names_an_address_that_is_taken() {
    let dev = Dev::start("");
    let taken = &dev.signer_address;
    tillerguard(&format!("dev --webhook-addr {taken} --dir")).arg(dev.folder.path()).run().exits(2).says(taken);
}

#[test]
#[ignore = "needs curl"]
fn the_printed_curl_lines_work() {
    let dev = Dev::start("");
    let lines: Vec<&String> = dev.guide.iter().filter(|line| line.contains("curl ")).collect();
    assert_eq!(lines.len(), 3);
    for (line, expected) in lines.into_iter().zip(["\"allowed\":false", "JSONPatch", "\"username\":\"developer\""]) {
        program("sh", "-c").arg(line).run().ok().says(expected);
    }
}
