//! Clocks, gauges and the table's rows.

use std::fs;
use std::time::{Duration, Instant};

use crate::support::Process;

#[derive(Clone, Copy)]
pub enum Goal {
    AtMost(f64),
    None,
}

pub fn row(measure: &str, unit: &str, ours: f64, (peer, theirs): (&str, f64), goal: Goal) {
    let ratio = ours / theirs;
    let goal = match goal {
        Goal::AtMost(limit) => format!("≤ {limit:.3}: {}", if ratio <= limit { "met" } else { "**missed**" }),
        Goal::None => String::new(),
    };
    let figure =
        |value: f64| format!("{value:.*} {unit}", if value < 100.0 { if value < 10.0 { 2 } else { 1 } } else { 0 });
    println!("| {measure} | {} | {peer} {} | {ratio:.3} | {goal} |", figure(ours), figure(theirs));
}

/// The microseconds of processor time that `process` spends for each of the `count` operations in `work`.
pub fn cpu_each(process: u32, count: usize, work: impl FnOnce()) -> f64 {
    let spent = || {
        let threads = fs::read_dir(format!("/proc/{process}/task")).unwrap();
        let stats = threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("schedstat")).ok());
        stats.map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap()).sum::<f64>()
    };
    let before = spent();
    work();
    (spent() - before) / 1000.0 / count as f64
}

pub fn peak_megabytes(process: &Process) -> f64 {
    megabytes(process, "VmHWM:")
}

/// What is resident now, apart from the pages of files, which the kernel can share and take back.
pub fn private_megabytes(process: &Process) -> f64 {
    megabytes(process, "RssAnon:")
}

/// The most that `private_megabytes` shows during `work`, looked at every millisecond.
pub fn peak_private_megabytes(process: &Process, work: impl FnOnce() + Send) -> f64 {
    std::thread::scope(|scope| {
        let (working, mut peak) = (scope.spawn(work), 0.0);
        while !working.is_finished() {
            peak = private_megabytes(process).max(peak);
            std::thread::sleep(Duration::from_millis(1));
        }
        peak
    })
}

fn megabytes(process: &Process, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", process.0.id())).unwrap();
    status.split_once(field).unwrap().1.split_whitespace().next().unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6
}

pub fn memory_rows(container: &str, process: &Process, [peak, private]: [f64; 2]) {
    row(&format!("peak memory, {container}"), "MB", peak_megabytes(process), ("OPA", peak), Goal::None);
    row(
        "the part that is not the program's file",
        "MB",
        private_megabytes(process),
        ("OPA", private),
        Goal::AtMost(0.25),
    );
}

pub fn milliseconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1000.0
}

/// Takes `rounds` samples of each contender. Each round has another order, so that none always follows the same one,
/// whose garbage collector may still be running.
pub fn interleave<const COUNT: usize>(rounds: usize, mut sample: impl FnMut(usize) -> f64) -> [Samples; COUNT] {
    let mut samples = [(); COUNT].map(|()| Vec::new());
    let (mut order, mut random) = ((0..COUNT).collect::<Vec<_>>(), fastrand::Rng::with_seed(44134));
    for _ in 0..rounds {
        random.shuffle(&mut order);
        for contender in &order {
            samples[*contender].push(sample(*contender));
        }
    }
    samples.map(|mut samples| {
        samples.sort_by(f64::total_cmp);
        Samples(samples)
    })
}

pub struct Samples(Vec<f64>);

impl Samples {
    pub fn percentile(&self, percent: usize) -> f64 {
        self.0[self.0.len() * percent / 100]
    }

    pub fn median(&self) -> f64 {
        self.percentile(50)
    }
}
