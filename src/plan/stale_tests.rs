//! A plan that is out of date before it has taken its lock.

use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use async_trait::async_trait;
use serde_json::json;

use super::{Consent, Plan, Run, Stale, Step};
use crate::cluster::{Cluster, Right, kinds};
use crate::testing::{Api, Halt, Session, TEAM};
use crate::text::explain;

struct OutOfDate;

#[async_trait(?Send)]
impl Step for OutOfDate {
    fn describe(&self) -> Vec<String> {
        Vec::new()
    }

    fn rights(&self) -> Vec<Right> {
        Vec::new()
    }

    fn locks(&self) -> Vec<String> {
        vec![TEAM.into()]
    }

    async fn check(&self, _: &Cluster) -> Result<()> {
        bail!(Stale("Secret team/shop.v1".into()))
    }

    async fn apply(&self, _: &Run<'_>) -> Result<()> {
        bail!("it was carried out")
    }
}

async fn refusal(api: &Arc<Mutex<Api>>) -> String {
    let mut session = Session::start(api, Halt::Never, 0, |cluster, console| async move {
        let mut plan = Plan::narrated();
        plan.push(OutOfDate);
        plan.carry_out(&cluster, &console, Consent { dry_run: false, yes: true }).await.map(drop)
    });
    explain(&session.go_on().await.unwrap().unwrap_err())
}

#[tokio::test(start_paused = true)]
async fn it_says_to_run_again_and_names_the_run_that_holds_the_lock() {
    let api = Arc::default();
    let alone = refusal(&api).await;
    assert!(alone.starts_with("nothing was changed; run this again") && alone.contains("shop.v1"), "{alone}");

    let mut lock = kinds::CONFIG_MAP.object(TEAM, "tillerguard-lock", json!({}));
    lock["metadata"]["annotations"] = json!({"tillerguard.dev/holder": "tillerguard migrate"});
    api.lock().unwrap().put("configmaps", lock);
    let beside = refusal(&api).await;
    assert!(beside.contains("locked by tillerguard migrate: run this again when it has ended"), "{beside}");
}
