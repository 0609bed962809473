//! Processor time and memory for reviews that are sent straight to each webhook, over TLS.

use serde_json::{Value, json};

use crate::lab::{Guard, WEBHOOK_PORT};
use crate::measure::{Goal, cpu_each, interleave, memory_rows, peak_megabytes, private_megabytes, row};
use crate::peers::{CANNED_PORT, OPA_PORT, Peers, tiller_review};
use crate::support::Process;
use crate::support::https::Connection;

const CONNECTIONS: usize = 16;

/// Returns OPA's peak and private memory under the 4 KB reviews.
pub fn run(guard: &Guard, peers: &Peers) -> [f64; 2] {
    let contenders: [(&Process, u16, &str); 3] = [
        (&guard.webhook.process, WEBHOOK_PORT, "/mutate"),
        (&peers.opa, OPA_PORT, "/"),
        (&peers.canned, CANNED_PORT, "/mutate"),
    ];
    let cost = |review: &Value, calls: usize, is_patched: bool| {
        let body = review.to_string();
        let mut pools = contenders
            .map(|(_, port, _)| [(); CONNECTIONS].map(|()| Connection::new(peers.client(port).connect().unwrap())));
        let samples: [_; 3] = interleave(7, |index| {
            let (process, _, path) = contenders[index];
            cpu_each(process.0.id(), calls * CONNECTIONS, || {
                std::thread::scope(|scope| {
                    for connection in &mut pools[index] {
                        scope.spawn(|| {
                            for _ in 0..calls {
                                let reply = connection.send("POST", path, "", body.as_bytes()).unwrap().body;
                                assert!(
                                    reply.contains("\"allowed\":true") && reply.contains("JSONPatch") == is_patched,
                                    "{reply}"
                                );
                            }
                        });
                    }
                });
            })
        });
        (samples.map(|samples| samples.median()), body.len() as f64)
    };

    let ([tiller, opa, canned], tiller_size) = cost(&tiller_review(), 150, true);
    row("CPU for a 4 KB Tiller review", "µs", tiller, ("OPA", opa), Goal::None);
    row("the same", "µs", tiller, ("canned", canned), Goal::AtMost(0.9));
    let opa_memory = [peak_megabytes(&peers.opa), private_megabytes(&peers.opa)];
    memory_rows("webhook", &guard.webhook.process, opa_memory);

    let mut ordinary: Value = tiller_review().to_string().replace("tiller", "webapp").parse().unwrap();
    for (name, variables, calls) in [("4 KB", 0, 100), ("400 KB", 5000, 2)] {
        add_variables(&mut ordinary, variables);
        let ([ours, opa, _], size) = cost(&ordinary, calls, false);
        row(&format!("CPU for a {name} pod with no Tiller"), "µs", ours, ("OPA", opa), Goal::None);
        row(
            "the same, for each KB",
            "µs",
            ours / size * 1000.0,
            ("our Tiller review", tiller / tiller_size * 1000.0),
            Goal::AtMost(1.0),
        );
    }
    let [usual, large] = [500, 5000].map(|variables| {
        let mut review = tiller_review();
        add_variables(&mut review, variables);
        cost(&review, 1, true).0[0]
    });
    row("CPU for a 400 KB Tiller review", "µs", large, ("a tenth the size", usual), Goal::AtMost(12.0));
    opa_memory
}

/// Each adds 80 bytes.
fn add_variables(review: &mut Value, count: usize) {
    let env = review["request"]["object"]["spec"]["containers"][0]["env"].as_array_mut().unwrap();
    env.extend((0..count).map(|index| json!({"name": format!("SETTING_{index:05}"), "value": "x".repeat(44)})));
}
