//! The routes that only read: the page, the report and the metrics.
//!
//! The serving thread only copies the fold. Another thread makes the answer, one at a time, so no viewer costs a lease.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use marla_common::text::{parse_time, printable_json};
use marla_common::wire;
use marla_report::{Runs, metrics, page};
use tokio::sync::Mutex;

use crate::handle::Handle;
use crate::server::ReadOnly;

const PAGE: &str = "/";
const METRICS: &str = "/metrics";
pub const PATHS: [&str; 3] = [PAGE, wire::STATUS, METRICS];
const LONGEST_WAIT: Duration = Duration::from_secs(60);

#[derive(Clone)]
struct Views {
    handle: Handle,
    turn: Arc<Mutex<()>>,
}

pub fn routes(handle: Handle) -> Router {
    Router::new()
        .route(PAGE, get(async || answer("text/html; charset=utf-8", page::live())))
        .route(wire::STATUS, get(show_status))
        .route(METRICS, get(show_metrics))
        .with_state(Views { handle, turn: Arc::default() })
}

pub fn parameter<'a>(uri: &'a Uri, name: &str) -> Option<&'a str> {
    uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

fn answer(content_type: &'static str, body: String) -> Response {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
    ];
    (headers, body).into_response()
}

impl Views {
    async fn show(
        self,
        content_type: &'static str,
        make: impl FnOnce(Runs<'_>, f64) -> String + Send + 'static,
    ) -> Response {
        let turn = self.turn.lock_owned().await;
        let (fold, planner, now) = {
            let state = self.handle.state();
            (state.fold.clone(), state.planner.clone(), state.age())
        };
        let make = move || make(Runs { earlier: planner.earlier_runs.folds(), latest: &fold }, now);
        // The turn ends with the work, even if the viewer has hung up.
        match tokio::task::spawn_blocking(move || (make(), turn).0).await {
            Ok(body) => answer(content_type, body),
            Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    }
}

async fn show_status(
    State(views): State<Views>,
    uri: Uri,
    read_only: Option<Extension<ReadOnly>>,
) -> Response {
    let first = match parameter(&uri, "attempts").map(|text| (text, text.parse())) {
        None => 0,
        Some(("none", _)) => usize::MAX,
        Some((_, Ok(first))) => first,
        Some((_, Err(_))) => {
            let words = "attempts= takes the number of attempts to leave out, or none\n";
            return (StatusCode::BAD_REQUEST, words).into_response();
        }
    };
    let is_whole = match parameter(&uri, "runs") {
        None | Some("latest") => false,
        Some("all") => true,
        Some(_) => return (StatusCode::BAD_REQUEST, "runs= takes latest or all\n").into_response(),
    };
    match parameter(&uri, "wait").map(parse_time) {
        None => {}
        Some(Ok(wait)) => views.handle.wait_for_end(wait.min(LONGEST_WAIT)).await,
        Some(Err(why)) => {
            return (StatusCode::BAD_REQUEST, format!("wait= takes a time: {why}\n")).into_response();
        }
    }
    if read_only.is_some() {
        views.handle.note_page_view();
    }
    let json = move |runs: Runs<'_>, now| {
        let report = if is_whole { runs.whole_job(first, now) } else { runs.report(first, now) };
        printable_json(serde_json::to_string(&report).unwrap_or_default())
    };
    views.show("application/json", json).await
}

async fn show_metrics(State(views): State<Views>) -> Response {
    views.show("text/plain; version=0.0.4; charset=utf-8", |runs, now| metrics::of(runs.latest, now)).await
}
