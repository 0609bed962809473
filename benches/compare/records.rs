//! How the commands that read every release grow, from 500 records to 5,000.

use serde_json::json;

use crate::installation::{RELEASES, installation, send_all};
use crate::lab::{create, kubectl, label, measure_memory, new_namespace};
use crate::measure::{Goal, interleave, milliseconds, row};
use crate::support::{Run, eventually, unsafe_pod, workload};

const COMMANDS: [&str; 2] = ["releases -A", "audit"];
const NAMESPACE: &str = "listed";

pub fn run() {
    label(new_namespace(NAMESPACE), "mode=off");
    let mut tiller = workload("Deployment", &unsafe_pod());
    tiller["spec"]["replicas"] = json!(0);
    eventually("the Tiller is admitted", || create(NAMESPACE, &tiller).code == 0);
    let [few, many] = [0..RELEASES / 10, RELEASES / 10..RELEASES].map(|releases| {
        let count = releases.end;
        send_all(installation(NAMESPACE, releases));
        cost(count)
    });
    for ((command, few), many) in COMMANDS.into_iter().zip(few).zip(many) {
        row(&format!("`{command}` on 5,000 records"), "ms", many.0, ("500 records", few.0), Goal::AtMost(12.0));
        row("its peak memory", "MB", many.1, ("500 records", few.1), Goal::AtMost(1.25));
    }
    kubectl(&format!("delete namespace {NAMESPACE} --timeout=5m")).run().ok();
}

/// The milliseconds and megabytes of each command.
fn cost(releases: usize) -> [(f64, f64); 2] {
    // `audit` names eight of the stuck releases, and counts the rest.
    let last_words = [format!("{releases} of {releases}"), format!(" and {} more", releases - 8)];
    let mut peaks = [0; 2];
    let times: [_; 2] = interleave(3, |index| {
        milliseconds(|| {
            let (output, megabytes) = measure_memory(COMMANDS[index]);
            output.exits(1).says(&last_words[index]);
            peaks[index] = peaks[index].max(megabytes);
        })
    });
    [0, 1].map(|index| (times[index].median(), peaks[index] as f64))
}
