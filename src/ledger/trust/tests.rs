use std::time::Duration;

use proptest::prelude::*;

use super::*;
use crate::ledger::namespace::NamespaceId;
use crate::ledger::record::{Origin, clients};
use crate::pki::tests::{HOUR, now};
use crate::pki::{KeyAlgorithm, Profile, Usage, new_request};
use crate::testing::seeded;

/// A namespace, with no cluster around it.
struct World {
    profile: Profile,
    now: Timestamp,
    lineage: Lineage,
    records: Vec<Record>,
    /// The `ca.pem` that came with each record.
    ca_files: Vec<Vec<Certificate>>,
}

impl World {
    fn new() -> Self {
        let profile = Profile { ca_lifetime: HOUR * 24 * 365, ..Profile::default() };
        let lineage = Lineage::generate("team", &profile, now()).unwrap();
        Self { profile, now: now(), lineage, records: Vec::new(), ca_files: Vec::new() }
    }

    /// `by` may be out of date, as when a request and a revocation cross.
    fn issue(&mut self, by: &Lineage) {
        let request = new_request(KeyAlgorithm::P256).unwrap().1;
        let lifetime = (HOUR * 24 * 90).min(by.end().duration_since(self.now).unsigned_abs());
        let certificate = crate::pki::tests::sign(by.client_issuer(), &request, lifetime, self.now).unwrap();
        let namespace = NamespaceId { name: "team".into(), uid: String::new() };
        let base = Record::for_earlier_clients(&namespace, &by.client_issuer().certificate, self.now);
        self.records.push(Record {
            door: Origin::Api,
            not_after: certificate.not_after,
            certificate: certificate.pem(),
            ..base
        });
        self.ca_files.push(by.server_authorities().into_iter().cloned().collect());
    }

    fn settle(&mut self) {
        let key = self.lineage.client_issuer().certificate.key_id();
        let has_no_exception = self.records.iter().all(|record| record.revoked.is_none() && record.issuer == key);
        let unread =
            (has_no_exception && self.lineage.is_as_made(&self.profile, self.now)).then(|| self.lineage.clone());
        self.lineage.settle(&clients(&self.records, self.now), &self.profile, self.now).unwrap();
        self.lineage = Lineage::from_files(&self.lineage.to_files()).unwrap();
        // Where the signer does not list the records, they would have changed nothing.
        if let Some(unread) = unread {
            assert!(unread.to_files() == self.lineage.to_files());
            assert_eq!(
                compute(&unread, &[], self.now).unwrap(),
                compute(&self.lineage, &self.records, self.now).unwrap()
            );
        }
    }

    /// By the rules of Go's `crypto/tls` on both ends.
    fn opens_tiller(&self, index: usize) -> bool {
        let client = Certificate::from_pem(&self.records[index].certificate).unwrap();
        let trust = compute(&self.lineage, &self.records, self.now).unwrap();
        let names = self.profile.tiller_names("team");
        let tiller = self.lineage.server_issuer().new_identity(
            "tiller",
            Usage::Server { names: &names },
            &self.profile,
            self.now,
        );
        self.now <= client.not_after
            && tiller.unwrap().serves(&names, &self.ca_files[index], self.now)
            && trust.iter().any(|held| client.names_as_issuer(held))
            && trust.iter().any(|held| *held == client || client.is_issued_by(held))
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn whatever_happens_exactly_the_live_certificates_open_tiller(steps in prop::collection::vec((0..9, any::<prop::sample::Index>()), 1..24)) {
        let mut world = World::new();
        let backup = world.lineage.clone();
        for (step, choice) in steps {
            let before = world.lineage.clone();
            match step {
                0..3 => world.issue(&before),
                3..5 if !world.records.is_empty() => {
                    let index = choice.index(world.records.len());
                    world.records[index] = world.records[index].clone().revoked_by("admin");
                    world.settle();
                    world.issue(&before);
                }
                5 => world.lineage.rotate(&clients(&world.records, world.now), &world.profile, world.now).unwrap(),
                6 if before.server_authorities() == backup.server_authorities() => {
                    world.lineage = backup.clone();
                    world.lineage.replace(before, &clients(&world.records, world.now));
                }
                _ => {
                    let until = world.now + HOUR * 24 * 55;
                    while world.now < until {
                        let next = world.lineage.next_change(&world.profile);
                        prop_assert!(next > world.now);
                        world.now = until.min(next);
                        world.settle();
                    }
                }
            }
            world.settle();
            let settled = world.lineage.to_files();
            world.settle();
            prop_assert!(world.lineage.to_files() == settled);
            // In a certificate's very last second, its CA may already have handed over.
            for (index, record) in world.records.iter().enumerate().filter(|(_, record)| record.not_after != world.now) {
                prop_assert_eq!(world.opens_tiller(index), record.is_live(world.now), "certificate {}", index);
            }
        }
    }
}

#[test]
fn a_revocation_changes_nobodys_ca_file_and_a_rotation_drops_the_old_ca_in_the_end() {
    let mut world = World::new();
    let first = world.lineage.clone();
    world.issue(&first);
    world.issue(&first);
    world.records[0] = world.records[0].clone().revoked_by("admin");
    world.settle();
    assert_eq!(world.lineage.server_authorities(), first.server_authorities());
    assert_ne!(world.lineage.client_authorities(), first.client_authorities());

    world.lineage.rotate(&clients(&world.records, world.now), &world.profile, world.now).unwrap();
    assert_eq!(world.lineage.server_authorities().len(), 2);
    world.now = world.records[1].not_after + Duration::from_secs(1);
    world.settle();
    assert_eq!(world.lineage.roles().count(), 1);
}

#[test]
fn issuing_stops_while_there_is_still_room_to_revoke() {
    let small = Size { names: 20, pem: 600 };
    assert!(check_room(&[("a", small); 100], "a").is_ok());
    assert!(check_room(&[("a", small); 101], "a").unwrap_err().message.contains("a has 100 live"));
    assert!(check_room(&vec![("b", small); 1000], "a").is_ok());
    assert!(check_room(&vec![("b", small); 1001], "a").is_err());
    assert!(
        check_room(&[("b", Size { names: 600, ..small }); 100], "a")
            .unwrap_err()
            .message
            .contains("could crash Tiller")
    );
}

#[test]
fn a_trust_file_that_would_crash_tiller_is_refused() {
    let mut world = World::new();
    world.issue(&world.lineage.clone());
    world.records = vec![Record { issuer: "retired".into(), ..world.records[0].clone() }; 3000];
    assert!(compute(&world.lineage, &world.records, world.now).unwrap_err().to_string().contains("would crash"));
}

#[test]
fn a_logout_changes_no_trust_and_its_revocation_shuts_the_kept_key_out() {
    let mut world = World::new();
    (0..4).for_each(|_| world.issue(&world.lineage.clone()));
    let trust = |world: &World| compute(&world.lineage, &world.records, world.now).unwrap();
    let certificate = |world: &World, index: usize| Certificate::from_pem(&world.records[index].certificate).unwrap();
    let (first, second, before) = (certificate(&world, 0), certificate(&world, 1), trust(&world));

    world.records[0] = world.records[0].as_logouts();
    world.settle();
    assert_eq!(trust(&world), before);
    world.records[0] = world.records[0].clone().revoked_by("admin");
    world.settle();
    let held = trust(&world);
    assert!(held.iter().all(|held| *held != first && !first.is_issued_by(held)) && held.contains(&second));

    // Now that it stands there by itself, it may stay until the next rewrite, or until it is revoked.
    world.records[1] = world.records[1].clone().logged_out_in_place();
    world.settle();
    assert!(!trust(&world).contains(&second) && amounts_to(&held, &trust(&world), &world.records, world.now));
    let smuggled = [held.clone(), vec![first]].concat();
    assert!(!amounts_to(&smuggled, &trust(&world), &world.records, world.now));
    world.records[1] = world.records[1].clone().revoked_by("admin");
    assert!(!amounts_to(&held, &trust(&world), &world.records, world.now));
}
