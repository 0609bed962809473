//! Memory and idle writes with 5,000 namespaces, 500 Tillers and 10,000 certificate records.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::lab::{Guard, SIGNER_PORT, SYSTEM, Service, WEBHOOK_PORT};
use crate::measure::{Goal, peak_megabytes, row};
use crate::proxy::{Proxy, Tap};
use crate::support::{certificate_request, eventually, safe_pod};

const TILLERS: usize = 500;

pub fn run(guard: Guard) {
    let proxy = Proxy::start();
    let config_maps = format!("/api/v1/namespaces/{SYSTEM}/configmaps");
    proxy.create_many("/api/v1/namespaces", 5000, |index| json!({"metadata": {"name": format!("scale-{index}")}}));
    let request = certificate_request().1;
    for index in 0..TILLERS {
        let home = format!("namespaces/scale-{index}");
        proxy.create(&format!("/api/v1/{home}/serviceaccounts"), &json!({"metadata": {"name": "tiller"}}));
        proxy.create(&format!("/api/v1/{home}/pods"), &safe_pod());
        proxy.create(&format!("/apis/tillerguard.dev/v1/{home}/clientcertificates"), &request);
    }
    // Copies of each namespace's real record stand in for 19 more.
    let mut records = proxy.list(&format!("{config_maps}?labelSelector=tillerguard.dev/kind"));
    records.retain(|record| record["metadata"]["labels"].to_string().contains("scale-"));
    proxy.create_many(&config_maps, TILLERS * 19, |index| {
        let Value::Object(metadata) = &records[index % TILLERS]["metadata"] else { panic!() };
        let name = format!("{}-{index}", metadata["name"].as_str().unwrap());
        json!({"metadata": {"name": name, "labels": metadata["labels"]}, "data": records[index % TILLERS]["data"]})
    });
    let has_every_tiller = |signer: &Service| {
        signer.client(None).get("/metrics").body.matches("\"tiller\",in_namespace=\"scale-").count() == TILLERS
    };
    eventually("every Tiller has its Secret", || has_every_tiller(&guard.signer));
    let grown = [&guard.webhook, &guard.signer].map(|service| peak_megabytes(&service.process));
    drop(guard);

    // A start reads everything at once, which may take more than growing did.
    let own = Proxy::as_tillerguard();
    let tap = Tap::new(&own, usize::MAX);
    let start = Instant::now();
    let started =
        [Service::spawn("webhook", WEBHOOK_PORT, &tap.flag), Service::spawn("signer", SIGNER_PORT, &tap.flag)];
    eventually("both have caught up", || started.iter().all(Service::is_ready) && has_every_tiller(&started[1]));
    let catching_up = start.elapsed().as_secs_f64();
    std::thread::sleep(Duration::from_secs(3));
    let before = tap.writes();
    std::thread::sleep(Duration::from_secs(20));
    for (index, name) in
        ["5,000 namespaces, 500 Tillers, 10,000 records: webhook", "the same, signer"].into_iter().enumerate()
    {
        row(name, "MB", grown[index].max(peak_megabytes(&started[index].process)), ("limit", 50.0), Goal::AtMost(1.0));
    }
    println!("| from a start there until every Tiller has been looked at | {catching_up:.1} s | | | |");
    println!("| API writes in 20 idle seconds there | {} | | | 0 |", tap.writes() - before);
}
