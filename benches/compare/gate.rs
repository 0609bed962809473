//! The gate, beside the same stand-in for Tiller with no gate.

use std::fs;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;
use std::{io, thread};

use serde_json::json;

use crate::gated::{GATE, GatedTiller, stand_in};
use crate::lab::{Person, SIGNER_PORT, SYSTEM, Service, kubectl, tiller_file, wait_for_the_api};
use crate::measure::{Goal, interleave, milliseconds, peak_private_megabytes, private_megabytes, row};
use crate::proxy::Proxy;
use crate::support::{Process, Run, eventually};

const UNGATED: &str = "127.0.0.1:24139";
const BALANCER_PORT: u16 = SIGNER_PORT + 2;

pub fn run() {
    let tiller = GatedTiller::start("bench-gate");
    let person = Person::logged_in("bench-deployer", tiller.namespace);
    let idle = private_megabytes(&tiller.gate);
    added_time(&tiller, &person);
    row("gate: memory that is not the program's file, idle", "MB", idle, ("goal", 8.0), Goal::AtMost(1.0));
    let peak = peak_private_megabytes(&tiller.gate, || {
        at_once(10, |index| drop(person.helm_with("-quiet -size 20900000", &format!("install large-{index}")).ok()));
    });
    row("gate: the same, with ten 20 MiB calls at once", "MB", peak, ("goal", 134.2), Goal::AtMost(1.0));
    row("gate: the same, idle again", "MB", private_megabytes(&tiller.gate), ("goal", 8.0), Goal::AtMost(1.0));
    revocation(&tiller);
    with_a_signer_killed(&tiller, &person);
    beside_full_journals(&tiller);
}

fn at_once(count: usize, work: impl Fn(usize) + Sync) {
    thread::scope(|scope| {
        for (index, work) in std::iter::repeat_n(&work, count).enumerate() {
            scope.spawn(move || work(index));
        }
    });
}

fn added_time(tiller: &GatedTiller, person: &Person) {
    fs::write(tiller.folder.path().join("ca.crt"), tiller_file(tiller.namespace, "ca.crt")).unwrap();
    let mut ungated = stand_in("tiller", &format!("--listen={UNGATED} --probe=false --tls-verify"));
    let _ungated =
        Process(ungated.env("TILLER_TLS_CERTS", tiller.folder.path()).stderr(Stdio::null()).spawn().unwrap());
    eventually("it listens", || TcpStream::connect(UNGATED).is_ok());
    let call = |contender: usize, words: &str| {
        let words =
            format!("-quiet -size 50000 -home {} {} {words}", person.home.path().display(), [GATE, UNGATED][contender]);
        stand_in("caller", &words).run().ok().stdout.trim().parse::<f64>().unwrap()
    };
    for (what, words, goal) in [("a change", "install shop", 100.0), ("a read", "status shop", 50.0)] {
        let [gated, direct] = interleave(300, |contender| call(contender, words));
        for percent in [50, 99] {
            let [gated, direct] = [&gated, &direct].map(|samples| samples.percentile(percent));
            let measure = format!("gate: time of {what}, percentile {percent}");
            row(&measure, "ms", gated, ("no gate", direct), Goal::AtMost((direct + goal) / direct));
        }
    }
}

fn revocation(tiller: &GatedTiller) {
    let mut number = 0;
    let [delays] = interleave(7, |_| {
        number += 1;
        let leaver = Person::logged_in(&format!("bench-leaver-{number}"), tiller.namespace);
        leaver.helm("version").ok();
        let start = Instant::now();
        thread::scope(|scope| {
            scope.spawn(|| tiller.run(&format!("revoke --user bench-leaver-{number}")).ok());
            while leaver.helm("version").code == 0 {}
            start.elapsed().as_secs_f64()
        })
    });
    row(
        "gate: from the start of `revoke` to the first refusal, longest of 7",
        "s",
        delays.percentile(99),
        ("goal", 2.0),
        Goal::AtMost(1.0),
    );
}

fn with_a_signer_killed(tiller: &GatedTiller, person: &Person) {
    let mut second = Service::spawn("signer", SIGNER_PORT + 1, "");
    eventually("it is ready", || second.is_ready());
    balance([SIGNER_PORT, SIGNER_PORT + 1]);
    let point_at = |port: u16| {
        let patch = json!({"spec": {"service": {"port": port}}}).to_string();
        kubectl("patch apiservice v1.tillerguard.dev --type merge -p").arg(patch).run().ok();
        wait_for_the_api();
    };
    point_at(BALANCER_PORT);
    let reached =
        || tiller.calls().into_iter().filter_map(|call| Some(call.strip_prefix("InstallRelease race-")?.to_owned()));
    thread::scope(|scope| {
        scope.spawn(|| {
            at_once(50, |index| drop(person.helm_with("-values sleep=1s", &format!("install race-{index}"))))
        });
        eventually("the second signer has recorded some", || second.log().contains("a change began"));
        second.process.0.kill().unwrap();
    });
    point_at(SIGNER_PORT);
    let history = tiller.history("");
    let is_done = |index: &String| {
        history.iter().any(|call| call["release"] == format!("race-{index}") && call["outcome"] == "done")
    };
    let (count, recorded) = (reached().count() as f64, reached().filter(is_done).count() as f64);
    row(
        "gate: of 50 changes with one of two signers killed, reached Tiller",
        "",
        count,
        ("`done` in `history`", recorded),
        Goal::AtMost(1.0),
    );
}

/// A full journal has about twenty segments, so these copies stand for fifty Tillers.
fn beside_full_journals(tiller: &GatedTiller) {
    let proxy = Proxy::start();
    let (records, config_maps) = (
        format!("/apis/tillerguard.dev/v1/namespaces/{}/clientcertificates", tiller.namespace),
        format!("/api/v1/namespaces/{SYSTEM}/configmaps"),
    );
    let listing = || interleave::<1>(200, |_| milliseconds(|| assert!(!proxy.list(&records).is_empty())))[0].median();
    let segments = proxy.list(&format!("{config_maps}?labelSelector=tillerguard.dev/kind%3Djournal"));
    let full = segments.iter().max_by_key(|segment| segment["binaryData"].to_string().len()).unwrap();
    let before = listing();
    proxy.create_many(&config_maps, 1000, |index| {
        let metadata = json!({"name": format!("journal.copy.{index}"), "labels": {"tillerguard.dev/kind": "journal"}});
        json!({"metadata": metadata, "binaryData": full["binaryData"]})
    });
    row("gate: listing certificates beside 50 full journals", "ms", listing(), ("none", before), Goal::None);
    kubectl(&format!("delete --raw {config_maps}?labelSelector=tillerguard.dev/kind%3Djournal")).run().ok();
}

/// Does a Service's job until the benchmark ends. It goes on sending every other connection to a signer that has died.
fn balance(ports: [u16; 2]) {
    let (listener, turn) = (TcpListener::bind(("127.0.0.1", BALANCER_PORT)).unwrap(), AtomicUsize::new(0));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let port = ports[turn.fetch_add(1, Ordering::Relaxed) % 2];
            let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { continue };
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                to.set_nodelay(true).unwrap();
                thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
            }
        }
    });
}
