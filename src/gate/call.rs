//! One call: it is judged, then read, then recorded, and only then passed to Tiller.

use std::sync::Arc;

use axum::http;
use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use k8s_openapi::ByteString;

use super::connection::Client;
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
        let Self { gate, client, .. } = *self;
        let path = self.head.uri.path_and_query().filter(|_| self.head.method == http::Method::POST);
        let method = path.and_then(|path| Method::at(path.as_str()));
        let method =
            method.ok_or_else(|| Status::new(Code::Unimplemented, "the gate passes on only Helm 2's own calls"))?;
        if method == Method::HealthCheck {
            return self.check_health().await;
        }
        let caller = Caller { certificate: ByteString(self.certificate()?), method };
        self.admit(&caller).await?;

        let _protected = client.seat.protect();
        let limit = if method.change().is_some() { MAX_MESSAGE_BYTES } else { SMALL_MESSAGE_BYTES };
        let message =
            self.request.only_message(limit, Some(&gate.large_messages), || client.widen_window.notify_one()).await?;
        let request = Request { id: new_id()?, ..proto::summary(method, &message.bytes)? };
        let tiller = gate.tiller.connect().await?;
        // Asked again, since a slow request could otherwise outlast a revocation.
        let (access, mut entry) = allowed(gate.signer.ask(&Question::Begin { caller, request }).await?)?;

        let mut reply = tiller.call(method, self.head.headers.get(VERSION_HEADER).cloned(), message).await?;
        self.relay(&mut reply, method, access, entry.as_mut()).await?;
        let status = reply.status().await?;
        if let Some(entry) = entry {
            let has_failed = !status.is_ok() || entry.outcome == Outcome::Failed;
            gate.signer
                .report_end(Entry { outcome: if has_failed { Outcome::Failed } else { Outcome::Done }, ..entry })
                .await;
        }
        Ok(if access == Access::View { for_viewer(status) } else { status })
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
        self.relay(&mut reply, Method::HealthCheck, Access::Full, None).await?;
        reply.status().await
    }

    /// Reads Tiller's answer to its end even if the client has gone, since the journal wants the outcome.
    async fn relay(
        &mut self,
        reply: &mut Reply,
        method: Method,
        access: Access,
        mut entry: Option<&mut Entry>,
    ) -> Result<(), Status> {
        while let Some(mut message) = reply.message(Some(&self.gate.large_messages)).await? {
            if let Some(entry) = &mut entry {
                proto::note_result(method, &message.bytes, entry);
            }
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

/// Tiller's errors can quote values, so a viewer gets our words for them.
fn for_viewer(status: Status) -> Status {
    let message = match status.message.as_str() {
        _ if status.is_ok() => "",
        text if text.ends_with("\" not found") => "there is no such release: see helm list --all",
        text if text.starts_with("incompatible versions") => "your Helm does not match this Tiller: see helm version",
        _ => "Tiller could not answer, and its reason is shown only to those with full access: ask one of them",
    };
    Status { message: message.into(), ..status }
}
