//! One run of a command against `Api`, which can be halted after any of its writes.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use axum::http::{Request, Response};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use indicatif::ProgressBar;
use kube::client::Body;
use tokio::sync::Notify;

use super::{Api, TEAM};
use crate::cluster::Cluster;
use crate::plan::Console;

pub struct Session {
    work: LocalBoxFuture<'static, Result<()>>,
    frozen: Arc<Notify>,
}

/// What happens once the API server has stored that many of the run's writes.
#[derive(Clone, Copy, Debug)]
pub enum Halt {
    Never,
    /// It is no longer polled. Dropping it then is a kill, and going on is the end of a pause.
    Freeze(usize),
    Signal(usize),
    /// The write is stored, and a gateway on the way answers that it timed out.
    LoseReply(usize),
}

pub struct Silent(Arc<Notify>);

impl Session {
    pub fn start<W>(api: &Arc<Mutex<Api>>, halt: Halt, seed: u64, work: impl FnOnce(Cluster, Silent) -> W) -> Self
    where
        W: Future<Output = Result<()>> + 'static,
    {
        let (frozen, signalled) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
        let shared = Arc::new((api.clone(), AtomicUsize::new(0), frozen.clone(), signalled.clone()));
        let mut random = fastrand::Rng::with_seed(seed);
        let serve = move |request: Request<Body>| {
            // The API server acts on a request that has been sent, whatever becomes of its sender.
            let (head, body) = request.into_parts();
            let body =
                serde_json::from_slice(&body.collect_bytes().now_or_never().unwrap().unwrap()).unwrap_or_default();
            let (api, writes, frozen, signalled) = &*shared;
            let (path, query) = (head.uri.path(), head.uri.query().unwrap_or_default());
            let (mut code, reply) = api.lock().unwrap().answer(head.method.as_str(), path, query, body);
            if head.method != "GET" && !query.contains("dryRun") && !path.contains("reviews") {
                match (halt, writes.fetch_add(1, Ordering::SeqCst) + 1) {
                    (Halt::Freeze(last), count) if count == last => frozen.notify_one(),
                    (Halt::Signal(last), count) if count == last => signalled.notify_one(),
                    (Halt::LoseReply(last), count) if count == last => code = 504,
                    _ => {}
                }
            }
            let delay = Duration::from_millis(random.u64(1..20));
            async move {
                tokio::time::sleep(delay).await;
                Ok::<_, Infallible>(
                    Response::builder().status(code).body(Body::from(reply.to_string().into_bytes())).unwrap(),
                )
            }
        };
        let cluster = Cluster::new(kube::Client::new(tower::service_fn(serve), TEAM));
        Self { work: Box::pin(work(cluster, Silent(signalled))), frozen }
    }

    /// `None` when it has been frozen.
    pub async fn go_on(&mut self) -> Option<Result<()>> {
        tokio::select! {
            biased;
            () = self.frozen.notified() => None,
            outcome = &mut self.work => Some(outcome),
        }
    }
}

impl Console for Silent {
    fn line(&self, _: &str) {}

    fn note(&self, _: &str) {}

    fn confirm(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn progress(&self, _: &'static str, _: usize) -> ProgressBar {
        ProgressBar::hidden()
    }

    fn interruption(&self) -> Result<LocalBoxFuture<'static, &'static str>> {
        Ok(Box::pin(self.0.clone().notified_owned().map(|()| "SIGINT")))
    }
}
