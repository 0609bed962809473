//! Random sequences of every command that writes release records, among Helm 2's own calls and mishaps, on the real
//! plans and the real engine. `MODEL_SEEDS=100000 cargo test --lib model` runs more of them.

mod command;
mod helm2;
mod world;

use std::time::Duration;

use fastrand::Rng;

use self::command::Command;
use self::world::{NAMESPACES, NEW, RELEASES, World};
use crate::store::{ResumableWork, StoreSnapshot};
use crate::testing::{Halt, Session, TEAM};
use crate::text::explain;

#[tokio::test(start_paused = true)]
async fn no_sequence_of_commands_lets_helm_2_change_a_release_that_has_left_it() {
    let seeds = std::env::var("MODEL_SEEDS").map_or(150, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        play(seed).await;
    }
}

async fn play(seed: u64) {
    let (mut random, mut world) = (Rng::with_seed(seed), World::new(seed));
    for (release, fails) in [("shop", false), ("shop", false), ("shop", random.bool()), ("blog", false)] {
        world.client_upgrades(release, fails);
    }
    finish(&mut world, &Command::Export(TEAM), Halt::Never, &mut random).await;
    for _ in 0..random.usize(3..9) {
        let (command, write) = (any_command(&world, &mut random), random.usize(1..30));
        match random.u8(..13) {
            0 | 1 => any_client_call(&mut world, &mut random),
            12 => restore_lost_records(&mut world, &mut random).await,
            2..=6 => finish(&mut world, &command, Halt::Never, &mut random).await,
            7 => finish(&mut world, &command, Halt::Signal(write), &mut random).await,
            8 => finish(&mut world, &command, Halt::LoseReply(write), &mut random).await,
            9 | 10 => finish(&mut world, &command, Halt::Freeze(write), &mut random).await,
            _ => overlap(&mut world, &command, write, &mut random).await,
        }
        world.check();
    }
    settle(&mut world, &mut random).await;
}

fn any_command(world: &World, random: &mut Rng) -> Command {
    // Mostly where the records are, since a command elsewhere has little to do.
    let namespace = if random.u8(..4) == 0 { NAMESPACES[random.usize(..2)] } else { world.home() };
    let release = random.bool().then(|| RELEASES[random.usize(..RELEASES.len())]);
    match random.u8(..16) {
        0..=3 => Command::Migrate { namespace, release, undoes: false },
        4 => Command::Migrate { namespace, release, undoes: true },
        5..=7 => Command::Move,
        8 => Command::Setup { namespace: NEW, undoes: true },
        9 => Command::Setup { namespace, undoes: random.bool() },
        10..=12 => Command::Retire { namespace, abandons: random.bool() },
        13 => Command::Export(namespace),
        _ => Command::Import { backup: random.usize(..world.backups.len()), release },
    }
}

fn any_client_call(world: &mut World, random: &mut Rng) {
    let release = RELEASES[random.usize(..RELEASES.len())];
    match random.u8(..4) {
        0 => world.client_purges(release),
        kind => world.client_upgrades(release, kind == 1),
    }
}

/// Someone deletes a release's records by mistake, and the import that brings them back is killed and later finished.
async fn restore_lost_records(world: &mut World, random: &mut Rng) {
    let (namespace, release) = (world.home(), RELEASES[random.usize(..RELEASES.len())]);
    settle(world, random).await;
    finish(world, &Command::Export(namespace), Halt::Never, random).await;
    if world.someone_deletes_records(namespace, release) {
        let import = Command::Import { backup: world.backups.len() - 1, release: Some(release) };
        finish(world, &import, Halt::Freeze(random.usize(3..8)), random).await;
    }
}

/// A run that is frozen is killed.
async fn finish(world: &mut World, command: &Command, halt: Halt, random: &mut Rng) {
    let was_clean = world.tombstone_beside_records().is_none();
    let before = world.imported_records(command);
    let outcome = command.start(world, halt, random.u64(..)).go_on().await;
    world.assert_import_is_whole_or_marked(command, &before);
    if outcome.is_none() {
        // Its last requests arrive, and its hold on the lock runs out.
        tokio::time::sleep(Duration::from_mins(1)).await;
    }
    let outcome = outcome.map(|outcome| outcome.map_err(|error| explain(&error)));
    world.log(format!("  {outcome:?}"));
    world.note_end_of(command);
    match (command, outcome) {
        (_, Some(Err(refusal))) => world.give_up_import(&refusal),
        (_, Some(Ok(()))) => world.assert_placeholders_stand(command),
        (_, None) => {}
    }
    if let (true, Halt::Never, Some(tombstone)) = (was_clean, halt, world.tombstone_beside_records()) {
        world.fail(&format!("a run that was not stopped left {tombstone} beside live records"));
    }
}

/// Helm 2 makes a call between two writes of a run.
async fn overlap(world: &mut World, command: &Command, write: usize, random: &mut Rng) {
    let mut session = command.start(world, Halt::Freeze(write), random.u64(..));
    let outcome = if let Some(outcome) = session.go_on().await {
        outcome
    } else {
        world.note_end_of(command);
        any_client_call(world, random);
        world.check();
        session.go_on().await.unwrap()
    };
    world.log(format!("  {:?}", outcome.map_err(|error| explain(&error))));
    world.note_end_of(command);
}

/// Runs the commands that the check for unfinished work names, until it finds none.
async fn settle(world: &mut World, random: &mut Rng) {
    for attempt in 0..8 {
        let mut check = Session::start(&world.api, Halt::Never, 0, async |cluster, _| {
            for namespace in NAMESPACES {
                StoreSnapshot::read(&cluster, namespace).await?.ensure_settled(ResumableWork::Nothing)?;
            }
            Ok(())
        });
        let Err(error) = check.go_on().await.unwrap() else {
            if let Some(tombstone) = world.tombstone_beside_records() {
                world.fail(&format!("{tombstone} stands beside live records, and nothing says so"));
            }
            return;
        };
        let advice = explain(&error);
        world.log(advice.clone());
        finish(world, &Command::advised(&advice, attempt % 2 == 1), Halt::Never, random).await;
        world.check();
    }
    world.fail("following the advice does not finish what was begun");
}
