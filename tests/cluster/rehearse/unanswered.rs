//! Helm passes over a failed read of an object that it would delete. A rehearsal must not.

use std::io::{BufRead, BufReader, Write, copy};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use super::Scene;
use crate::lab::Person;
use crate::proxy::Proxy;
use crate::support::{Run, eventually};

const CLAIM: &str = "«
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}¦»";

/// The code with which reads of the claim are answered, and for how many more.
#[derive(Default)]
struct Outage {
    code: Mutex<u16>,
    left: AtomicUsize,
}

/// Returns the flag that sends a program through a server which fails as `outage` says.
fn failing_server(proxy: &Proxy, outage: Arc<Outage>) -> String {
    let (listener, upstream) = (TcpListener::bind("127.0.0.1:0").unwrap(), proxy.address.clone());
    let flag = format!("--server http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (outage, upstream) = (outage.clone(), upstream.clone());
            thread::spawn(move || answer(client, &upstream, &outage));
        }
    });
    flag
}

/// One request for each connection.
fn answer(mut client: TcpStream, upstream: &str, outage: &Outage) -> std::io::Result<()> {
    let (mut request, mut line) = (BufReader::new(client.try_clone()?), String::new());
    request.read_line(&mut line)?;
    let count_down = || outage.left.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1));
    if line.contains("/persistentvolumeclaims/data") && count_down().is_ok() {
        let code = *outage.code.lock().unwrap();
        return write!(client, "HTTP/1.1 {code} Failed\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
    }
    let mut server = TcpStream::connect(upstream)?;
    write!(server, "{line}Connection: close\r\n")?;
    let mut to_server = server.try_clone()?;
    thread::spawn(move || copy(&mut request, &mut to_server));
    copy(&mut server, &mut client)?;
    client.shutdown(Shutdown::Both)
}

#[test]
#[ignore = "needs a cluster"]
fn a_failed_read_never_hides_a_deletion() {
    let scene = Scene::new("rehearse-unanswered", 3);
    scene.install("shop", "", CLAIM);
    scene.tillerguard("migrate --yes").run().ok();
    let (proxy, outage) = (Proxy::start(), Arc::new(Outage::default()));
    let server = failing_server(&proxy, outage.clone());
    let rehearse = |code, times| {
        *outage.code.lock().unwrap() = code;
        outage.left.store(times, Ordering::SeqCst);
        scene.rehearse(&format!("-o json {server}")).run()
    };
    for code in [500, 503, 429] {
        assert_eq!(scene.effects(&rehearse(code, 1).exits(1)), ["shop deletes PersistentVolumeClaim data"], "{code}");
    }
    rehearse(500, usize::MAX).exits(2).says("persistentvolumeclaims/data with 500");

    let reader = Person::new("claim-blind", "");
    scene.kubectl("create role blind --verb get,list,create --resource secrets,configmaps").run().ok();
    scene.kubectl("create rolebinding blind --role blind --user claim-blind").run().ok();
    eventually("the role holds", || scene.kubectl("get secrets").env("KUBECONFIG", &reader.kubeconfig).run().code == 0);
    scene.rehearse("").env("KUBECONFIG", &reader.kubeconfig).run().exits(2).says("may not read PersistentVolumeClaim");
}
