//! The guard of all routes, known or not, and the routes that change the job.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{ConnectInfo, DefaultBodyLimit, Request, State};
use axum::http::{Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use marla_common::Error;
use marla_common::causes::StopReason;
use marla_common::contact::Contact;
use marla_common::environment::JobEnvironment;
use marla_common::wire::{self, Admission, Build, Hello, Pull, Session};
use marla_storage::system::{host_name, program_checksum, users_environment};
use subtle::ConstantTimeEq;

use crate::handle::Handle;
use crate::sessions::Pulled;
use crate::strangers::Visitor;
use crate::views;

/// Marks a request that came with the page's token.
#[derive(Clone)]
pub struct ReadOnly;

pub fn routes(handle: Handle, contact: &Contact, has_tls: bool) -> Router {
    let secrets =
        if has_tls { Router::new().route(wire::ENVIRONMENT, get(environment)) } else { Router::new() };
    let may_pull = has_tls || !handle.state().carries_values();
    let pulls = if may_pull { Router::new().route(wire::PULL, post(pull)) } else { Router::new() };
    secrets
        .merge(pulls)
        .route(wire::JOIN, post(join))
        .route(wire::PING, get(StatusCode::NO_CONTENT))
        .route(wire::CANCEL, post(cancel))
        .with_state(handle.clone())
        .merge(views::routes(handle))
        .layer(DefaultBodyLimit::max(wire::MAX_BODY))
        .layer(axum::middleware::from_fn_with_state(Arc::new(contact.clone()), guard))
}

/// Decides from the headers alone, before any of the body is read.
async fn guard(
    State(contact): State<Arc<Contact>>,
    ConnectInfo(visitor): ConnectInfo<Visitor>,
    mut request: Request,
    next: Next,
) -> Response {
    let is =
        |given: Option<&str>, token: &str| bool::from(given.unwrap_or("").as_bytes().ct_eq(token.as_bytes()));
    let bearer = request.headers().get(header::AUTHORIZATION);
    let bearer = bearer.and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    if !is(bearer, &contact.token) {
        // Addresses end up in histories and logs, so only the page's token is taken from one.
        if !is(bearer.or(views::parameter(request.uri(), "token")), &contact.page.token) {
            let words = "this needs a token, as in /status?token=TOKEN; \
                marla status prints the page's address with its own\n";
            return (StatusCode::UNAUTHORIZED, words).into_response();
        }
        if request.method() != Method::GET || !views::PATHS.contains(&request.uri().path()) {
            return (StatusCode::FORBIDDEN, "the page's token can only read\n").into_response();
        }
        request.extensions_mut().insert(ReadOnly);
    }
    visitor.trust();
    if request.body().size_hint().lower() > wire::MAX_BODY as u64 {
        return StatusCode::PAYLOAD_TOO_LARGE.into_response();
    }
    next.run(request).await
}

/// Lives as long as the answer to a join, which is as long as the worker's connection.
struct Presence {
    handle: Handle,
    session: Session,
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.handle.state().on_closed(self.session);
    }
}

async fn join(State(handle): State<Handle>, Json(hello): Json<Hello>) -> Response {
    let is_same_build = match hello.build {
        Some(Build::Masters) => true,
        Some(Build::Checksum(theirs)) => {
            tokio::task::spawn_blocking(program_checksum).await.is_ok_and(|ours| ours == theirs)
        }
        None => false,
    };
    let Some((admission, news)) = handle.state().join(hello, is_same_build) else {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    };
    let mut line = serde_json::to_vec(&admission).unwrap_or_default();
    line.push(b'\n');
    let Admission::Welcome(welcome) = admission else { return line.into_response() };
    let presence = Presence { handle, session: welcome.session };
    let news = stream::unfold((news, presence), |(mut news, presence)| async move {
        Some((Bytes::from(vec![news.recv().await?]), (news, presence)))
    });
    Body::from_stream(stream::iter([Bytes::from(line)]).chain(news).map(Ok::<_, Infallible>)).into_response()
}

async fn pull(State(handle): State<Handle>, Json(pull): Json<Pull>) -> Response {
    let session = pull.session;
    let pulled = handle.state().pull(pull);
    let reply = match pulled {
        Pulled::Answer(reply) => reply,
        Pulled::Hold(woken, longest) => {
            let _ = tokio::time::timeout(longest, woken).await;
            handle.state().answer_held_pull(session)
        }
    };
    reply.map_or_else(|| StatusCode::SERVICE_UNAVAILABLE.into_response(), |reply| Json(reply).into_response())
}

async fn environment() -> Json<JobEnvironment> {
    Json(JobEnvironment::of_master(&users_environment(), &host_name()))
}

pub fn cancelled() -> Error {
    Error::resumable("the job was cancelled").because(StopReason::Cancelled)
}

async fn cancel(State(handle): State<Handle>) -> StatusCode {
    handle.stop(cancelled());
    StatusCode::NO_CONTENT
}
