//! A plan against an API server that leaves one request unanswered. The clock is simulated.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use axum::body::Body;
use axum::http::{Request, Response};
use futures::{StreamExt, future, stream};
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::{Consent, Plan, Run, Step};
use crate::cluster::{Cluster, Right, is_unanswered, kinds, name_of};
use crate::testing::{Api, Halt, Session, TEAM};
use crate::text::explain;

/// Makes one request of each method while it holds the lock.
struct UseAService;

#[async_trait(?Send)]
impl Step for UseAService {
    fn describe(&self) -> Vec<String> {
        Vec::new()
    }

    fn rights(&self) -> Vec<Right> {
        Vec::new()
    }

    fn locks(&self) -> Vec<String> {
        vec![TEAM.into()]
    }

    async fn apply(&self, Run { cluster, .. }: &Run<'_>) -> Result<()> {
        cluster.list(kinds::SERVICE.all_in(TEAM)).await?;
        let made = cluster.create(kinds::SERVICE, &kinds::SERVICE.object(TEAM, "shop", json!({}))).await?;
        let replaced = cluster.replace(kinds::SERVICE, &made).await?;
        let changed = cluster.change(kinds::SERVICE, &replaced, json!({})).await?;
        cluster.delete(kinds::SERVICE, &changed).await
    }
}

#[derive(Clone, Copy, Debug)]
enum Stall {
    BeforeTheHeaders,
    InTheBody,
    /// The body never ends, though a byte of it arrives each second.
    Trickle,
}

/// Stalls the request for a Service that has this method.
fn stalling(api: &Arc<Mutex<Api>>, method: &'static str, stall: Stall) -> Cluster {
    let api = api.clone();
    let serve = move |request: Request<kube::client::Body>| {
        let api = api.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
            let (path, query) = (head.uri.path(), head.uri.query().unwrap_or_default());
            let (code, reply) = api.lock().unwrap().answer(head.method.as_str(), path, query, body);
            let space = || Ok::<_, Infallible>(" ");
            let body = match stall {
                _ if head.method != method || !path.contains("services") => Body::from(reply.to_string()),
                Stall::BeforeTheHeaders => future::pending().await,
                Stall::InTheBody => Body::from_stream(stream::iter([space()]).chain(stream::pending())),
                Stall::Trickle => Body::from_stream(stream::repeat(()).then(move |()| async move {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    space()
                })),
            };
            Ok::<_, Infallible>(Response::builder().status(code).body(body).unwrap())
        }
    };
    Cluster::new(kube::Client::new(tower::service_fn(serve), TEAM))
}

fn start(api: &Arc<Mutex<Api>>, cluster: Cluster) -> Session {
    Session::start(api, Halt::Never, 0, |_, console| async move {
        let mut plan = Plan::narrated();
        plan.push(UseAService);
        plan.carry_out(&cluster, &console, Consent { dry_run: false, yes: true }).await.map(drop)
    })
}

fn is_locked(api: &Mutex<Api>) -> bool {
    api.lock().unwrap().all("configmaps").iter().any(|object| name_of(object) == "tillerguard-lock")
}

#[tokio::test(start_paused = true)]
async fn a_request_that_stalls_is_named_after_a_minute_and_the_lock_is_released() {
    for (method, name) in [("GET", ""), ("POST", ""), ("PUT", "/shop"), ("PATCH", "/shop"), ("DELETE", "/shop")] {
        for stall in [Stall::BeforeTheHeaders, Stall::InTheBody, Stall::Trickle] {
            let api = Arc::default();
            let mut session = start(&api, stalling(&api, method, stall));
            assert!(timeout(Duration::from_secs(59), session.go_on()).await.is_err() && is_locked(&api));

            let error = timeout(Duration::from_secs(2), session.go_on()).await.unwrap().unwrap().unwrap_err();
            let message = explain(&error);
            assert!(
                message.contains(&format!("{method} /api/v1/namespaces/team/services{name} timed out")),
                "{message}"
            );
            assert!(message.contains("run this again") && message.contains("--request-timeout"), "{message}");
            assert!(is_unanswered(&error) && !is_locked(&api), "{method} {stall:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_limit_can_be_changed_or_lifted() {
    for (seconds, expected) in [(Some(5), Some(5)), (Some(600), Some(600)), (None, None)] {
        let (api, began) = (Arc::default(), Instant::now());
        let cluster = stalling(&api, "POST", Stall::InTheBody).with_request_timeout(seconds.map(Duration::from_secs));
        let ended = timeout(Duration::from_mins(15), start(&api, cluster).go_on()).await;
        assert_eq!(ended.ok().map(|_| began.elapsed().as_secs()), expected);
    }
}
