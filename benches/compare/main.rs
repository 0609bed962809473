//! tillerguard beside its peers. `benches/run` starts the cluster and runs this. Every answer that is timed is checked.
#![allow(clippy::unwrap_used, clippy::panic, clippy::print_stdout, clippy::cast_precision_loss, reason = "a benchmark")]

#[path = "../../tests/cluster/api.rs"]
#[allow(dead_code, reason = "shared with the tests")]
mod api;
#[path = "../../tests/cluster/gate/pod.rs"]
#[allow(dead_code, reason = "shared with the tests")]
mod gated;
#[path = "../../tests/cluster/lab.rs"]
#[allow(dead_code, reason = "shared with the tests")]
mod lab;
#[path = "../../src/pki/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the library exports none of it")]
mod pki;
#[path = "../../tests/cluster/proxy.rs"]
#[allow(dead_code, reason = "shared with the tests")]
mod proxy;
#[path = "../../tests/cluster/conversion/stored.rs"]
#[allow(dead_code, reason = "shared with the tests")]
mod stored;
#[path = "../../tests/support/mod.rs"]
mod support;

mod admission;
mod certificates;
mod files;
mod gate;
mod installation;
mod link;
mod measure;
mod migrate;
mod peers;
mod records;
mod reviews;
mod scale;

fn main() {
    let chosen: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let wants = |part: &str| chosen.is_empty() || chosen.iter().any(|word| word == part);
    println!("| measure | tillerguard | beside | ratio | goal |\n|---|---|---|---|---|");
    let guard = lab::Guard::start();
    // Only some parts need them.
    let peers = std::cell::LazyCell::new(|| peers::Peers::start(&guard));
    let opa_memory = wants("reviews").then(|| reviews::run(&guard, &peers));
    if wants("admission") {
        std::cell::LazyCell::force(&peers);
        admission::run(&guard);
    }
    if wants("certificates") {
        certificates::run(&guard, &peers);
    }
    if let Some(opa) = opa_memory {
        measure::memory_rows("signer", &guard.signer.process, opa);
    }
    drop(peers);
    if wants("gate") {
        gate::run();
    }
    if wants("files") {
        files::run();
    }
    if wants("records") {
        records::run();
    }
    if wants("migrate") {
        migrate::run();
    }
    if wants("link") {
        link::run();
    }
    if wants("trips") {
        link::count_round_trips();
    }
    if wants("scale") {
        scale::run(guard);
    }
}
