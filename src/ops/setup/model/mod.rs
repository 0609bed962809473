//! Random sequences of `setup`, Tiller's own work and mishaps, on the real plans and the real engine.
//! `MODEL_SEEDS=100000 cargo test --lib model` runs more of them.

mod world;

use std::time::Duration;

use fastrand::Rng;

use self::world::World;
use super::Options;
use crate::plan::Consent;
use crate::testing::{Halt, Session, TEAM};
use crate::text::explain;

#[tokio::test(start_paused = true)]
async fn no_sequence_of_runs_and_mishaps_loses_or_revives_a_revision() {
    let seeds = std::env::var("MODEL_SEEDS").map_or(100, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        play(seed).await;
    }
}

async fn play(seed: u64) {
    let (mut random, mut world) = (Rng::with_seed(seed), World::new(seed));
    let mut paused: Vec<Session> = Vec::new();
    for release in ["shop", "shop", "blog"] {
        world.tiller_upgrades(release);
    }
    for _ in 0..random.usize(4..14) {
        let (release, write) = (["shop", "blog", "wiki"][random.usize(..3)], random.usize(1..28));
        match random.u8(..16) {
            0 | 1 => world.tiller_upgrades(release),
            2 => world.tiller_purges(release),
            3 => world.rollout_undo(),
            4 => world.scale_up(),
            5 | 6 => drop(finish(&mut world, &any_command(&mut random, Halt::Never)).await),
            7 => drop(finish(&mut world, &any_command(&mut random, Halt::Signal(write))).await),
            8 | 9 => drop(finish(&mut world, &any_command(&mut random, Halt::Freeze(write))).await),
            10 | 11 => paused.extend(finish(&mut world, &any_command(&mut random, Halt::Freeze(write))).await),
            12 => overlap(&mut world, &mut random).await,
            // No run can notice a copy that goes between its reading it and its deleting the original.
            13 | 14 if paused.is_empty() => world.someone_deletes_copies(release),
            _ => resume(&mut world, paused.pop()).await,
        }
        world.assert_nothing_is_lost();
        world.assert_no_emptied_storage_is_open();
    }
    while let Some(session) = paused.pop() {
        resume(&mut world, Some(session)).await;
        world.assert_nothing_is_lost();
        world.assert_no_emptied_storage_is_open();
    }

    let last = Command { undoes: false, prunes: random.bool(), halt: Halt::Never, seed };
    for _ in 0..4 {
        let outcome = last.start(&mut world).go_on().await.unwrap();
        let Err(error) = outcome else { return world.assert_tiller_sees_exactly_its_revisions() };
        world.follow_advice(&explain(&error));
    }
    world.fail("setup keeps refusing");
}

#[derive(Debug)]
struct Command {
    undoes: bool,
    prunes: bool,
    halt: Halt,
    seed: u64,
}

fn any_command(random: &mut Rng, halt: Halt) -> Command {
    Command { undoes: random.u8(..3) == 0, prunes: random.bool(), halt, seed: random.u64(..) }
}

impl Command {
    fn start(&self, world: &mut World) -> Session {
        world.log(format!("{self:?}"));
        let options = Options {
            namespace: TEAM.into(),
            prune: self.prunes,
            timeout: Duration::from_mins(5),
            ..Options::default()
        };
        let (undoes, consent) = (self.undoes, Consent { dry_run: false, yes: true });
        Session::start(&world.api, self.halt, self.seed, async move |cluster, console| {
            if undoes {
                super::undo(&cluster, &options, &console, consent).await
            } else {
                super::run(&cluster, &options, &console, consent).await.map(drop)
            }
        })
    }
}

/// Returns the run if it was frozen.
async fn finish(world: &mut World, command: &Command) -> Option<Session> {
    let mut session = command.start(world);
    let Some(outcome) = session.go_on().await else {
        // Its last requests arrive, and its hold on the lock runs out.
        tokio::time::sleep(Duration::from_mins(1)).await;
        return Some(session);
    };
    world.follow_advice(&outcome.err().map(|error| explain(&error)).unwrap_or_default());
    None
}

async fn resume(world: &mut World, session: Option<Session>) {
    let Some(mut session) = session else { return };
    let outcome = session.go_on().await.unwrap();
    world.log(format!("a paused run goes on: {:?}", outcome.map_err(|error| explain(&error))));
}

/// Two runs, and Tiller at work among them.
async fn overlap(world: &mut World, random: &mut Rng) {
    let [mut first, mut second] = [(); 2].map(|()| any_command(random, Halt::Never).start(world));
    let [late, busy] = [(); 2].map(|()| tokio::time::sleep(Duration::from_millis(random.u64(..900))));
    let purges = random.bool();
    let tiller = async {
        busy.await;
        if purges { world.tiller_purges("shop") } else { world.tiller_upgrades("shop") }
    };
    let second = async {
        late.await;
        second.go_on().await
    };
    let (first, second, ()) = tokio::join!(first.go_on(), second, tiller);
    let outcomes = [first, second].map(|outcome| outcome.unwrap().map_err(|error| explain(&error)));
    world.log(format!("they overlapped: {outcomes:?}"));
}
