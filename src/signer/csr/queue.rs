//! Which open requests to look at next. One that waits is looked at again, since its sender may have been given the
//! right, but ever less often: anyone who may create requests could otherwise keep the API server busy through us.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_secs(15);
const LONGEST_PAUSE: Duration = Duration::from_hours(1);
/// Between any two looks at requests that have not changed.
pub const RECHECK_GAP: Duration = Duration::from_secs(1);
/// How many CSRs are looked at in one round, and so the most that a new one waits behind.
const BATCH: usize = 32;

/// A CSR's namespace, which is always empty, and its name.
type Key = (String, String);

#[derive(PartialEq)]
pub struct OpenRequest {
    pub version: String,
    pub requester: String,
}

#[derive(Default)]
pub struct Queue {
    looks: HashMap<Key, Look>,
    last_recheck: Option<Instant>,
}

struct Look {
    version: String,
    at: Instant,
    pause: Duration,
}

impl Queue {
    /// The names to look at now. Whoever has the fewest open requests goes first.
    pub fn take_due(&mut self, open: &BTreeMap<Key, OpenRequest>, now: Instant) -> Vec<String> {
        self.looks.retain(|key, look| open.get(key).is_some_and(|request| request.version == look.version));
        let mut by_requester: BTreeMap<&str, Vec<(&Key, &OpenRequest)>> = BTreeMap::new();
        for (key, request) in open {
            by_requester.entry(&request.requester).or_default().push((key, request));
        }
        let mut lines: Vec<_> = by_requester.into_values().collect();
        lines.sort_by_key(Vec::len);
        let in_turn = || lines.iter().flatten().copied();

        let mut due: Vec<_> = in_turn().filter(|(key, _)| !self.looks.contains_key(key)).take(BATCH).collect();
        if self.last_recheck.is_none_or(|last| now.duration_since(last) >= RECHECK_GAP) {
            let is_over = |look: &Look| now.duration_since(look.at) >= look.pause;
            let waiting = in_turn().find(|(key, _)| self.looks.get(key).is_some_and(is_over));
            self.last_recheck = waiting.map(|_| now);
            due.extend(waiting);
        }
        for (key, request) in &due {
            let pause = self.looks.get(key).map_or(FIRST_PAUSE, |look| look.pause.saturating_mul(2).min(LONGEST_PAUSE));
            self.looks.insert((*key).clone(), Look { version: request.version.clone(), at: now, pause });
        }
        due.into_iter().map(|((_, name), _)| name.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(name: &str, requester: &str, version: &str) -> (Key, OpenRequest) {
        ((String::new(), name.into()), OpenRequest { version: version.into(), requester: requester.into() })
    }

    /// The second and the name of each look.
    fn looks(open: &BTreeMap<Key, OpenRequest>, seconds: u64) -> Vec<(u64, String)> {
        let (mut queue, start, mut looks) = (Queue::default(), Instant::now(), Vec::new());
        for second in 0..seconds {
            while let due = queue.take_due(open, start + Duration::from_secs(second))
                && !due.is_empty()
            {
                looks.extend(due.into_iter().map(|name| (second, name)));
            }
        }
        looks
    }

    #[test]
    fn the_pause_doubles_up_to_an_hour() {
        let times: Vec<u64> = looks(&[request("a", "a", "1")].into(), 12_000).into_iter().map(|look| look.0).collect();
        let pauses: Vec<u64> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
        assert_eq!(pauses, [15, 30, 60, 120, 240, 480, 960, 1920, 3600, 3600]);
    }

    #[test]
    fn a_flood_costs_one_look_a_second_and_holds_nobody_else_up() {
        let flood = (0..2000).map(|index| request(&format!("flood-{index}"), "a", "1"));
        let looks = looks(&flood.chain([request("other", "z", "1")]).collect(), 50);
        assert_eq!(looks[0].1, "other");
        assert_eq!(looks.len(), 2001 + 35);
        assert_eq!(looks.iter().filter(|look| look.1 == "other").map(|look| look.0).collect::<Vec<_>>(), [0, 15, 45]);
    }

    #[test]
    fn a_change_such_as_an_approval_is_looked_at_at_once() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        let counts = ["1", "1", "2"].map(|version| queue.take_due(&[request("a", "a", version)].into(), now).len());
        assert_eq!(counts, [1, 0, 1]);
    }
}
