//! `create gatereviews`: deciding a call for the gate, and recording it.

use anyhow::Result;
use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{ApiCall, MAX_BODY_BYTES, Shared};
use crate::cluster::kinds;
use crate::ledger::gate_review::{Answer, Caller, Question, Request, VERSION};
use crate::ledger::journal::{Entry, Outcome};
use crate::ledger::namespace::NamespaceId;
use crate::ledger::resource::Access;
use crate::pki::Certificate;
use crate::server::{Refusal, read_body};
use crate::signer::gate_access::{Denial, Standing, standing};
use crate::signer::issue::{Backend, existing_namespace};
use crate::text::cut;

/// Users' log filters may name this target, so it does not follow the module's name.
const LOG_TARGET: &str = "tillerguard::calls";

pub async fn create<B: Backend>(State(api): Shared<B>, call: ApiCall, body: Body) -> Response {
    let body = read_body(body, MAX_BODY_BYTES).await;
    let work = async {
        if call.options.dry_run.is_some() {
            return Err(Refusal::bad_request("a GateReview has no dry run").into());
        }
        let question = parse(&body.map_err(Refusal::from)?.bytes)?;
        let namespace = existing_namespace(&*api.backend, &call.namespace).await?;
        let answer = answer(&*api.backend, &namespace, question).await?;
        Ok((StatusCode::CREATED, Json(kinds::GATE_REVIEW.object(&namespace.name, "", json!({"status": answer})))))
    };
    call.answer(&*api.backend, "create", kinds::GATE_REVIEW, work).await
}

fn parse(body: &[u8]) -> Result<Question, Refusal> {
    let malformed =
        |error: serde_json::Error| Refusal::bad_request(format!("this is not a GateReview in JSON: {error}"));
    let review: Value = serde_json::from_slice(body).map_err(malformed)?;
    if review["spec"]["version"] != VERSION {
        return Err(Refusal::bad_request(format!(
            "this signer knows only spec.version {VERSION}: upgrade tillerguard"
        )));
    }
    serde_json::from_value(review["spec"].clone()).map_err(malformed)
}

async fn answer(backend: &impl Backend, namespace: &NamespaceId, question: Question) -> Result<Answer> {
    match question {
        Question::Admit { caller } => {
            let decision = Decision::make(backend, namespace, &caller).await?;
            // The gate goes on to name a known person's change, and that is when it is recorded.
            if decision.access.is_err() && (decision.user.is_none() || caller.method.change().is_none()) {
                decision.log(namespace, &caller, &Request::default());
            }
            Ok(decision.into_answer(namespace, None))
        }
        Question::Begin { caller, request } => {
            let decision = Decision::make(backend, namespace, &caller).await?;
            decision.record(backend, namespace, &caller, request).await
        }
        Question::Refuse { caller, request } => {
            let decision = Decision::make(backend, namespace, &caller).await?;
            // A right that has come back since does not undo the refusal.
            let decision = Decision { access: decision.access.and(Err(Denial::NoRight)), ..decision };
            decision.record(backend, namespace, &caller, request).await
        }
        Question::End { entry } => record_end(backend, namespace, entry).await.map(|()| Answer::Recorded),
    }
}

/// Who began what, and when, is taken from the journal. The gate adds only how it went.
async fn record_end(backend: &impl Backend, namespace: &NamespaceId, reported: Entry) -> Result<()> {
    if !matches!(reported.outcome, Outcome::Done | Outcome::Failed) {
        return Err(Refusal::bad_request("a change ends as done or as failed").into());
    }
    match backend.journal_entry(namespace, &reported.id).await? {
        Some(begun) if begun.outcome == Outcome::Unknown => {
            append(backend, namespace, begun.ended_as(reported)).await.map(drop)
        }
        // The gate repeats a question whose answer it did not get.
        Some(ended) if ended.outcome == reported.outcome => Ok(()),
        _ => Err(Refusal::bad_request("the journal holds no change with this id that is under way").into()),
    }
}

struct Decision {
    user: Option<String>,
    serial: String,
    access: Result<Access, Denial>,
}

impl Decision {
    async fn make(backend: &impl Backend, namespace: &NamespaceId, caller: &Caller) -> Result<Self> {
        let Ok(certificate) = Certificate::from_der(caller.certificate.0.clone()) else {
            return Ok(Self { user: None, serial: String::new(), access: Err(Denial::OtherCa) });
        };
        let Standing { user, access } = standing(backend, namespace, &certificate).await?;
        let access = match access {
            Ok(Access::View) if !caller.method.is_for_viewers() => Err(Denial::ViewOnly),
            access => access,
        };
        Ok(Self { user, serial: certificate.serial(), access })
    }

    /// A known person's change goes into the journal. A read or a dry run is only logged.
    async fn record(
        self,
        backend: &impl Backend,
        namespace: &NamespaceId,
        caller: &Caller,
        request: Request,
    ) -> Result<Answer> {
        let (Some(user), Some(action), false) = (self.user.clone(), caller.method.change(), request.dry_run) else {
            self.log(namespace, caller, &request);
            return Ok(self.into_answer(namespace, None));
        };
        let entry = Entry {
            id: request.id,
            time: Timestamp::now(),
            user,
            serial: self.serial.clone(),
            action,
            release: request.release,
            revision: None,
            chart: request.chart,
            outcome: if self.access.is_ok() { Outcome::Unknown } else { Outcome::Refused },
            cause: self.access.err().map(|denial| denial.to_string()),
        };
        let entry = append(backend, namespace, entry).await?;
        Ok(self.into_answer(namespace, Some(entry)))
    }

    fn log(&self, namespace: &NamespaceId, caller: &Caller, request: &Request) {
        tracing::info!(
            target: LOG_TARGET,
            namespace = namespace.name,
            user = self.user.as_deref().map(|user| cut(user, 256)),
            serial = cut(&self.serial, 64),
            method = %caller.method,
            release = cut(&request.release, 64),
            dry_run = request.dry_run,
            allowed = self.access.is_ok(),
            cause = self.access.err().map(|denial| denial.to_string()),
            "judged a call"
        );
    }

    fn into_answer(self, namespace: &NamespaceId, entry: Option<Entry>) -> Answer {
        match self.access {
            Ok(access) => Answer::Allowed { access, entry },
            Err(denial) => Answer::Refused {
                cause: denial.to_string(),
                message: denial.message(&namespace.name),
                is_known: self.user.is_some(),
            },
        }
    }
}

/// The log line comes first, so that a collector has it even if the journal can't be written.
async fn append(backend: &impl Backend, namespace: &NamespaceId, entry: Entry) -> Result<Entry> {
    let entry = entry.cut_to_length();
    let Entry { id, user, serial, action, release, revision, chart, outcome, cause, .. } = &entry;
    let what = match outcome {
        Outcome::Unknown => "a change began",
        Outcome::Refused => "a change was refused",
        Outcome::Done | Outcome::Failed => "a change ended",
    };
    tracing::info!(
        target: LOG_TARGET,
        namespace = namespace.name, id, user, serial, %action, release, revision, chart, %outcome, cause, "{what}"
    );
    backend.append_to_journal(namespace, entry.clone()).await.map(|()| entry)
}
