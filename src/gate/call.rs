//! One call: it is judged, then read, then recorded, and only then passed to Tiller.

use std::sync::Arc;

use axum::http;
use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use jiff::Timestamp;
use k8s_openapi::ByteString;

use super::connection::Client;
use super::lookups::Lookup;
use super::messages::{MAX_MESSAGE_BYTES, MessageReader, SMALL_MESSAGE_BYTES};
use super::responder::Responder;
use super::status::{Code, Status};
use super::upstream::{Reply, VERSION_HEADER};
use super::{Gate, proto};
use crate::ledger::gate_review::{Answer, Caller, Question, Request};
use crate::ledger::journal::{Entry, Outcome};
use crate::ledger::resource::Access;
use crate::pki::random_id;
use crate::tiller::Method;

/// How much of a refused change is read, to find the name of its release.
const MAX_REFUSED_BYTES: usize = 1 << 20;

struct Call<'a> {
    gate: &'a Gate,
    client: &'a Client,
    head: http::request::Parts,
    request: MessageReader,
    response: Responder,
}

pub async fn answer(
    gate: Arc<Gate>,
    client: Arc<Client>,
    request: http::Request<RecvStream>,
    respond: SendResponse<Bytes>,
) {
    let (head, body) = request.into_parts();
    let response = Responder::new(respond);
    let mut call = Call { gate: &gate, client: &client, head, request: MessageReader::new(body), response };
    let (Ok(status) | Err(status)) = call.run().await;
    call.response.end(&status);
}

impl Call<'_> {
    /// `Ok` is how Tiller ended the call, and `Err` how the gate did.
    async fn run(&mut self) -> Result<Status, Status> {
        let path = self.head.uri.path_and_query().filter(|_| self.head.method == http::Method::POST);
        let method = path.and_then(|path| Method::at(path.as_str()));
        let method =
            method.ok_or_else(|| Status::new(Code::Unimplemented, "the gate passes on only Helm 2's own calls"))?;
        if method == Method::HealthCheck {
            return self.check_health().await;
        }
        let caller = Caller { certificate: ByteString(self.certificate()?), method };
        self.pass_on(&caller).await.map_err(|status| match method {
            Method::GetReleaseStatus => self.gate.finished.explain(&caller.certificate.0, status),
            _ => status,
        })
    }

    async fn pass_on(&mut self, caller: &Caller) -> Result<Status, Status> {
        let Self { gate, client, .. } = *self;
        let method = caller.method;
        self.admit(caller).await?;

        let _protected = client.seat.protect();
        let limit = if method.change().is_some() { MAX_MESSAGE_BYTES } else { SMALL_MESSAGE_BYTES };
        let message =
            self.request.only_message(limit, Some(&gate.large_messages), || client.widen_window.notify_one()).await?;
        let request = Request { id: new_id()?, ..proto::summary(method, &message.bytes)? };
        let is_dry_run = proto::is_forced_dry_run(method, &message.bytes);
        let tiller = gate.tiller.connect().await?;
        // Asked again, since a slow request could otherwise outlast a revocation.
        let (access, mut entry) =
            allowed(gate.signer.ask(&Question::Begin { caller: caller.clone(), request }).await?)?;
        let lookup = Lookup { gate, version: self.head.headers.get(VERSION_HEADER).cloned() };
        proto::ensure_survivable(method, &message.bytes, access)?;
        if let (Access::View, Some((release, revision))) = (access, proto::named_revision(method, &message.bytes)) {
            lookup.ensure_revision_exists(release, revision).await?;
        }

        let began = Timestamp::now();
        let mut reply = tiller.call(method, lookup.version.clone(), message).await?;
        let note = |message: &Bytes| {
            if let Some(entry) = &mut entry {
                proto::note_result(method, message, is_dry_run, entry);
            }
        };
        self.relay(&mut reply, method, access, note).await?;
        let status = reply.status().await?;
        if let Some(mut entry) = entry {
            let has_failed = !status.is_ok() || entry.outcome == Outcome::Failed;
            entry.outcome = if has_failed { Outcome::Failed } else { Outcome::Done };
            if has_failed && method == Method::InstallRelease && entry.release.is_empty() {
                let name = lookup.generated_name(&status.message, entry.chart.as_deref(), began).await;
                entry.release = name.unwrap_or_default();
            }
            gate.finished.remember(&caller.certificate.0, &entry);
            gate.signer.report_end(entry).await;
        }
        Ok(if access == Access::View { status.for_viewer() } else { status })
    }

    fn certificate(&self) -> Result<Vec<u8>, Status> {
        self.client.certificate.clone().ok_or_else(|| {
            let message = format!(
                "this Tiller needs a client certificate: run tillerguard login -n {}, and then . ~/.helm/env",
                self.gate.signer.namespace
            );
            Status::refusal(Code::PermissionDenied, "not-logged-in", message)
        })
    }

    /// Judges the certificate. Until then nothing of the request is read.
    async fn admit(&mut self, caller: &Caller) -> Result<(), Status> {
        let Self { gate, client, .. } = *self;
        let _turn = self.response.unless_gone(client.unadmitted.lock()).await?;
        let place = self.response.unless_gone(gate.strangers.acquire()).await?;
        let answer = gate.signer.ask(&Question::Admit { caller: caller.clone() }).await?;
        drop(place);
        if matches!(answer, Answer::Refused { is_known: true, .. }) && caller.method.change().is_some() {
            let request = Request { id: new_id()?, ..self.refused_request(caller.method).await.unwrap_or_default() };
            let _place = gate.strangers.acquire().await;
            // The refusal stands, whether or not it can be recorded.
            let _ = gate.signer.ask(&Question::Refuse { caller: caller.clone(), request }).await;
        }
        allowed(answer).map(drop)
    }

    /// It takes no share of the memory that admitted callers wait for.
    async fn refused_request(&mut self, method: Method) -> Option<Request> {
        let _place = self.gate.refused_requests.try_acquire().ok()?;
        proto::summary(method, &self.request.only_message(MAX_REFUSED_BYTES, None, || ()).await.ok()?.bytes).ok()
    }

    /// `helm init --wait` has no certificate.
    async fn check_health(&mut self) -> Result<Status, Status> {
        let Self { gate, client, .. } = *self;
        let _turn = self.response.unless_gone(client.unadmitted.lock()).await?;
        let message = self.request.only_message(SMALL_MESSAGE_BYTES, None, || ()).await?;
        proto::summary(Method::HealthCheck, &message.bytes)?;
        let _place = self.response.unless_gone(gate.strangers.acquire()).await?;
        let version = self.head.headers.get(VERSION_HEADER).cloned();
        let mut reply = gate.tiller.connect().await?.call(Method::HealthCheck, version, message).await?;
        self.relay(&mut reply, Method::HealthCheck, Access::Full, |_| ()).await?;
        reply.status().await
    }

    /// Reads Tiller's answer to its end even if the client has gone, since the journal wants the outcome.
    async fn relay(
        &mut self,
        reply: &mut Reply,
        method: Method,
        access: Access,
        mut note: impl FnMut(&Bytes),
    ) -> Result<(), Status> {
        while let Some(mut message) = reply.message(Some(&self.gate.large_messages)).await? {
            note(&message.bytes);
            if access == Access::View {
                message = proto::for_viewer(method, &message.bytes)?.into();
            }
            self.response.send(&message).await;
        }
        Ok(())
    }
}

fn allowed(answer: Answer) -> Result<(Access, Option<Entry>), Status> {
    match answer {
        Answer::Allowed { access, entry } => Ok((access, entry)),
        Answer::Refused { cause, message, .. } => Err(Status::refusal(Code::PermissionDenied, &cause, message)),
        Answer::Recorded => Err(Status::new(Code::Unknown, "the signer answered another question")),
    }
}

fn new_id() -> Result<String, Status> {
    random_id().map_err(|error| Status::new(Code::Unknown, error.to_string()))
}
