//! The commands over a link that delays each request by 100 ms: how many calls they make, and how long that takes.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};

use crate::installation::{Call, post, send_all};
use crate::lab::{Person, measure_memory};
use crate::measure::{Goal, interleave, milliseconds, row};
use crate::proxy::{Proxy, Tap};
use crate::stored::{DEPLOYED, Stored, StoredChart};
use crate::support::{Run, eventually, safe_pod, tillerguard, workload};

const TILLERS: usize = 500;
const DELAY: Duration = Duration::from_millis(100);

pub fn run() {
    let proxy = Proxy::start();
    let measure = |words: &dyn Fn(&Tap) -> String, code: i32, text: &str| {
        let tap = Tap::new(&proxy, usize::MAX).delaying(DELAY);
        let time = milliseconds(|| drop(tillerguard(&words(&tap)).run().exits(code).says(text)));
        (tap.requests() as f64, time / 1000.0)
    };
    let command = |words: &str, code: i32, text: &str| measure(&|tap| format!("{words} {}", tap.flag), code, text);

    make_tillers(&proxy, 0..1, 2);
    let folder = tempfile::tempdir().unwrap();
    let [one, thirty] = [1, 30].map(|count| {
        let path = folder.path().join("kubeconfig");
        let words = |tap: &Tap| {
            let context = |index: usize| json!({"name": format!("c{index}"), "context": {"cluster": "a"}});
            let clusters = json!([{"name": "a", "cluster": {"server": tap.flag.trim_start_matches("--server ")}}]);
            let config = json!({"clusters": clusters, "contexts": (0..count).map(context).collect::<Value>()});
            fs::write(&path, config.to_string()).unwrap();
            format!("status --all-contexts --kubeconfig {}", path.display())
        };
        measure(&words, 1, &format!("--context=c{}", count - 1)).1
    });
    row("slow link: `status` of 30 contexts", "s", thirty, ("one", one), Goal::AtMost(3.0));

    make_tillers(&proxy, 1..TILLERS, 2);
    Person::logged_in("link-user", "link-499");
    let audit = command("audit", 1, "link-499");
    row("slow link: `audit` of 500 Tillers", "calls", audit.0, ("goal", 1500.0), Goal::AtMost(1.0));
    row("the same", "s", audit.1, ("goal", 20.0), Goal::AtMost(1.0));
    row("slow link: `access -A`", "s", command("access -A", 0, "link-user").1, ("goal", 5.0), Goal::AtMost(1.0));
    let releases = command("releases -A", 0, "1000 of 1000 ready");
    row("slow link: `releases -A` of 1,000 releases", "calls", releases.0, ("goal", 1100.0), Goal::AtMost(1.0));
    row("the same", "s", releases.1, ("`audit`", audit.1), Goal::None);
    let status = command("status", 1, "link-499").1;
    row("slow link: `status`", "s", status, ("`audit` and `releases -A`", audit.1 + releases.1), Goal::AtMost(1.0));
    let migrate = command("migrate -n link-0 shop-0 --yes", 0, "Migrated 1 of 1");
    row("slow link: `migrate` of one release", "calls", migrate.0, ("goal", 150.0), Goal::AtMost(1.0));
    row("the same", "s", migrate.1, ("`audit`", audit.1), Goal::None);
}

/// How often a command waits for the link: its time with a delay on each call, less its time with none, over the delay.
pub fn count_round_trips() {
    const DELAY: Duration = Duration::from_millis(200);
    let proxy = Proxy::start();
    make_tillers(&proxy, 0..100, 10);
    for (words, code, text, goal) in [
        ("status", 1, "link-99", 40.0),
        ("releases -A", 0, "1000 of 1000 ready", 60.0),
        ("migrate -n link-0 shop-0 --dry-run", 0, "shop-0", 30.0),
    ] {
        let (mut calls, mut megabytes) = (0, 0);
        let [near, far] = interleave(3, |index| {
            let tap = Tap::new(&proxy, usize::MAX).delaying([Duration::ZERO, DELAY][index]);
            milliseconds(|| {
                let (output, peak) = measure_memory(&format!("{words} {}", tap.flag));
                output.exits(code).says(text);
                (calls, megabytes) = (calls.max(tap.requests()), megabytes.max(peak));
            })
        });
        let trips = (far.median() - near.median()) / (DELAY.as_secs_f64() * 1000.0);
        let measure = format!("round trips of `{words}`, with {calls} calls and {megabytes} MB");
        row(&measure, "trips", trips, ("goal", goal), Goal::AtMost(1.0));
    }
}

/// Each in a namespace of its own, hardened, and with releases of one object.
fn make_tillers(proxy: &Proxy, indexes: std::ops::Range<usize>, releases: usize) {
    let (last, names): (usize, Vec<String>) = (indexes.end, indexes.map(|index| format!("link-{index}")).collect());
    let namespace = |name: &String| json!({"metadata": {"name": name}}).to_string();
    send_all(names.iter().map(|name| ("POST", "/api/v1/namespaces".to_owned(), namespace(name))).collect());
    let object = |kind: &str, name: &str| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}});
    let mut calls: Vec<Call> = names.iter().map(|name| post(name, &object("ServiceAccount", "tiller"))).collect();
    for namespace in &names {
        calls.push(post(namespace, &workload("Deployment", &safe_pod())));
        for index in 0..releases {
            let name = &format!("shop-{index}");
            let manifest = &object("ConfigMap", name).to_string();
            let stored =
                Stored { name, namespace, manifest, values: "", chart: StoredChart::default(), hooks: Vec::new() };
            let mut record = stored.config_map(1, DEPLOYED);
            (record["kind"], record["stringData"]) = (json!("Secret"), record["data"].take());
            calls.extend([post(namespace, &object("ConfigMap", name)), post(namespace, &record)]);
        }
    }
    send_all(calls);
    let certificates = "/api/v1/secrets?fieldSelector=metadata.name%3Dtillerguard-tls";
    let is_ours = |secret: &&Value| secret["metadata"]["namespace"].as_str().unwrap().starts_with("link-");
    for wanted in (last.min(100)..=last).step_by(100) {
        eventually("the Tillers have their Secrets", || {
            std::thread::sleep(Duration::from_secs(1));
            proxy.list(certificates).iter().filter(is_ours).count() >= wanted
        });
    }
}
