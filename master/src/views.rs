//! The routes that only read: the page, the report and the metrics.
//!
//! The serving thread only copies the fold. Another thread makes the answer, one at a time, so no viewer costs a lease.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use marla_common::text::printable_json;
use marla_common::wire;
use marla_report::Fold;
use marla_report::{metrics, page};
use tokio::sync::Mutex;

use crate::handle::Handle;
use crate::server::ReadOnly;

const PAGE: &str = "/";
const METRICS: &str = "/metrics";
pub const PATHS: [&str; 3] = [PAGE, wire::STATUS, METRICS];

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
        make: impl FnOnce(Fold, f64) -> String + Send + 'static,
    ) -> Response {
        let turn = self.turn.lock_owned().await;
        let (fold, now) = {
            let state = self.handle.state();
            (state.fold.clone(), state.age())
        };
        // The turn ends with the work, even if the viewer has hung up.
        match tokio::task::spawn_blocking(move || (make(fold, now), turn).0).await {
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
    if read_only.is_some() {
        views.handle.note_page_view();
    }
    let json =
        move |fold: Fold, now| serde_json::to_string(&fold.report_from(first, now)).unwrap_or_default();
    views.show("application/json", move |fold, now| printable_json(json(fold, now))).await
}

async fn show_metrics(State(views): State<Views>) -> Response {
    views.show("text/plain; version=0.0.4; charset=utf-8", |fold, now| metrics::of(&fold, now)).await
}
