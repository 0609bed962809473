//! Asking the signer, through the API server. No answer is kept, and no answer means no.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::status::{Code, Status};
use crate::cluster::{Cluster, kinds, refusal_code};
use crate::ledger::gate_review::{Answer, Question, VERSION};
use crate::ledger::journal::Entry;
use crate::names::SYSTEM_NAMESPACE;
use crate::text::explain;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a caller is kept waiting while the API server finds a replica that lives.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long the end of a change is offered, which outlasts a restart of tillerguard.
const END_PATIENCE: Duration = Duration::from_mins(5);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Signer {
    cluster: Cluster,
    pub namespace: String,
}

impl Signer {
    pub fn new(cluster: &Cluster, namespace: String) -> Self {
        Self { cluster: cluster.without_retries().with_request_timeout(Some(ANSWER_TIMEOUT)), namespace }
    }

    pub async fn ask(&self, question: &Question) -> Result<Answer, Status> {
        self.ask_for(PATIENCE, question).await.map_err(|error| {
            tracing::warn!(error = explain(&error), "refusing a call, since the signer did not answer");
            self.unanswered(refusal_code(&error))
        })
    }

    /// Waits a short while, so that `history` shows the end by the time Helm returns, and then goes on by itself.
    pub async fn report_end(&self, entry: Entry) {
        let signer = self.clone();
        let reporting = tokio::spawn(async move {
            let (id, outcome) = (entry.id.clone(), entry.outcome);
            if let Err(error) = signer.ask_for(END_PATIENCE, &Question::End { entry }).await {
                tracing::error!(id, %outcome, error = explain(&error), "could not record the end of a change");
            }
        });
        let _ = tokio::time::timeout(PATIENCE, reporting).await;
    }

    async fn ask_for(&self, patience: Duration, question: &Question) -> Result<Answer> {
        let mut review = kinds::GATE_REVIEW.object(&self.namespace, "", json!({"spec": question}));
        review["spec"]["version"] = json!(VERSION);
        let (deadline, mut pause) = (Instant::now() + patience, FIRST_PAUSE);
        loop {
            match self.cluster.create(kinds::GATE_REVIEW, &review).await {
                Err(error) if may_pass(&error) && Instant::now() + pause < deadline => sleep(pause).await,
                reply => return Ok(serde_json::from_value(reply?["status"].take())?),
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    fn unanswered(&self, code: Option<u16>) -> Status {
        let setup = format!("tillerguard setup -n {}", self.namespace);
        let message = match code {
            Some(401 | 403) => {
                format!("the gate may not ask tillerguard about you: ask an admin to run {setup} --gate")
            }
            Some(400 | 404) => "tillerguard is not installed with its APIService, so this call did not reach Tiller: \
                 ask an admin to install it again"
                .to_owned(),
            _ => format!(
                "tillerguard's signer does not answer, so this call did not reach Tiller: wait, or ask an admin to run \
                 kubectl -n {SYSTEM_NAMESPACE} get pods"
            ),
        };
        Status::refusal(Code::Unavailable, "signer-down", message)
    }
}

fn may_pass(error: &anyhow::Error) -> bool {
    refusal_code(error).is_none_or(|code| code >= 500 || code == 429)
}
