//! How many calls may be under way. Each 429 takes a slot away, and other answers slowly bring them back.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use tokio::sync::{Semaphore, SemaphorePermit};

const ANSWERS_FOR_A_SLOT: usize = 16;

pub struct Slots {
    free: Semaphore,
    count: usize,
    withheld: AtomicUsize,
    answers: AtomicUsize,
}

impl Slots {
    pub fn new(count: usize) -> Self {
        Self { free: Semaphore::new(count), count, withheld: AtomicUsize::new(0), answers: AtomicUsize::new(0) }
    }

    pub async fn take(&self) -> Result<SemaphorePermit<'_>> {
        Ok(self.free.acquire().await?)
    }

    pub fn give_back(&self, slot: SemaphorePermit<'_>, is_server_busy: bool) {
        if is_server_busy {
            let all_but_one = |withheld: usize| Some(withheld + 1).filter(|more| *more < self.count);
            if self.withheld.try_update(Relaxed, Relaxed, all_but_one).is_ok() {
                slot.forget();
            }
        } else if self.answers.fetch_add(1, Relaxed).is_multiple_of(ANSWERS_FOR_A_SLOT)
            && self.withheld.try_update(Relaxed, Relaxed, |withheld| withheld.checked_sub(1)).is_ok()
        {
            self.free.add_permits(1);
        }
    }
}
