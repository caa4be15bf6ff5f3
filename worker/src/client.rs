//! The one HTTP client: for workers, for `status` and `cancel`, and for asking whether a master lives.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use marla_common::contact::Contact;
use marla_common::environment::JobEnvironment;
use marla_common::wire::{self, Admission, Hello, Pull, Reply};
use marla_report::{Extent, Report};
use marla_storage::system::host_name;
use reqwest::{Method, RequestBuilder, Response};

/// The kernel gives up on a silent connection this long after the lease, so that it is the lease that decides.
const BEYOND_THE_LEASE: Duration = Duration::from_secs(30);
/// The kernel takes that limit as milliseconds in 31 bits.
const LONGEST_SILENCE: Duration = Duration::from_millis(i32::MAX as u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unreachable {
    /// Nothing listens there, or what does is not this job's master.
    Refused,
    /// No answer came in time, or there is no way there.
    Silent,
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: String,
    token: String,
    has_tls: bool,
}

/// The open answer to a join.
pub struct News {
    response: Response,
    unread: Vec<u8>,
}

impl News {
    /// `None` once the connection has closed.
    pub async fn next(&mut self) -> Option<u8> {
        while self.unread.is_empty() {
            self.unread.extend(self.response.chunk().await.ok()??);
        }
        Some(self.unread.remove(0))
    }
}

fn io_causes(error: &reqwest::Error) -> impl Iterator<Item = ErrorKind> {
    let causes =
        std::iter::successors(Some(error as &(dyn std::error::Error + 'static)), |error| error.source());
    causes.filter_map(|cause| cause.downcast_ref::<std::io::Error>()).map(std::io::Error::kind)
}

fn classify(error: reqwest::Error) -> Unreachable {
    use ErrorKind::{HostUnreachable, NetworkUnreachable, TimedOut};
    let is_silent = error.is_timeout()
        || io_causes(&error).any(|kind| matches!(kind, HostUnreachable | NetworkUnreachable | TimedOut));
    if is_silent { Unreachable::Silent } else { Unreachable::Refused }
}

/// The TLS settings of a client that trusts this certificate and no other.
#[allow(deprecated, reason = "the other provider needs cmake to build")]
pub fn trusting(certificate: Option<&Vec<u8>>) -> Option<rustls::ClientConfig> {
    let mut roots = rustls::RootCertStore::empty();
    certificate.into_iter().try_for_each(|certificate| roots.add(certificate.clone().into())).ok()?;
    // The default, P-384, would keep a master busy for seconds when thousands of workers join.
    let kx_groups = vec![rustls::crypto::ring::kx_group::X25519];
    let provider = rustls::crypto::CryptoProvider { kx_groups, ..rustls::crypto::ring::default_provider() };
    let tls = rustls::ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .ok()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Some(tls)
}

impl Client {
    /// Trusts the job's certificate and no other, and never uses a proxy.
    fn at(contact: &Contact, address: SocketAddr, certificate: Option<&Vec<u8>>) -> Option<Self> {
        let tls = trusting(certificate)?;
        let http = reqwest::Client::builder()
            .no_proxy()
            .tcp_user_timeout(contact.lease.saturating_add(BEYOND_THE_LEASE).min(LONGEST_SILENCE))
            .redirect(reqwest::redirect::Policy::none())
            .tls_backend_preconfigured(tls)
            .resolve(Contact::SERVER_NAME, address);
        let scheme = if certificate.is_some() { "https" } else { "http" };
        let base = format!("{scheme}://{}:{}", Contact::SERVER_NAME, address.port());
        Some(Self {
            http: http.build().ok()?,
            base,
            token: contact.token.clone(),
            has_tls: certificate.is_some(),
        })
    }

    /// Tries every address at once, and keeps the first at which this job's master answers.
    pub async fn connect(contact: &Contact, patience: Duration) -> Result<Self, Unreachable> {
        // Whatever listens on that port of this host's loopback is a stranger, and must not be shown the token.
        if contact.certificate.is_none() && contact.host != host_name() {
            return Err(Unreachable::Silent);
        }
        let ping = async |&address| {
            let client =
                Self::at(contact, address, contact.certificate.as_ref()).ok_or(Unreachable::Refused)?;
            let status = send(client.request(Method::GET, wire::PING).timeout(patience)).await?.status();
            if status == reqwest::StatusCode::NO_CONTENT { Ok(client) } else { Err(Unreachable::Refused) }
        };
        let mut pings: FuturesUnordered<_> = contact.addresses.iter().map(ping).collect();
        let mut worst = Unreachable::Refused;
        while let Some(answer) = pings.next().await {
            match answer {
                Ok(client) => return Ok(client),
                Err(why) => worst = worst.max(why),
            }
        }
        Err(worst)
    }

    fn request(&self, method: Method, route: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{route}", self.base)).bearer_auth(&self.token)
    }

    /// Whether the master's host says that nothing listens on its port any more.
    pub async fn is_gone(&self, patience: Duration) -> bool {
        let answer = self.request(Method::GET, wire::PING).timeout(patience).send().await;
        answer.is_err_and(|error| io_causes(&error).any(|kind| kind == ErrorKind::ConnectionRefused))
    }

    /// A client that is sure to speak to the job's real master. `None` if that has no port with TLS.
    pub fn under_tls(&self, contact: &Contact) -> Option<Self> {
        match &contact.tls_on_loopback {
            _ if self.has_tls => Some(self.clone()),
            Some(port) => Self::at(contact, port.address, Some(&port.certificate)),
            None => None,
        }
    }

    /// The environment is asked for only under TLS: it decides what programs run, so it must come from the real master.
    /// `None` means that the master is of an older build, which will not let this worker join.
    pub async fn environment(
        &self,
        contact: &Contact,
        patience: Duration,
    ) -> Result<Option<JobEnvironment>, Unreachable> {
        let Some(client) = self.under_tls(contact) else { return Ok(None) };
        let answer = client
            .request(Method::GET, wire::ENVIRONMENT)
            .timeout(patience)
            .send()
            .await
            .map_err(classify)?;
        if answer.status() == reqwest::StatusCode::NOT_FOUND {
            Ok(None)
        } else {
            answer.json().await.map_err(classify)
        }
    }

    pub async fn join(&self, hello: &Hello) -> Result<(Admission, News), Unreachable> {
        let response = send(self.request(Method::POST, wire::JOIN).json(hello)).await?;
        let (mut news, mut line) = (News { response, unread: Vec::new() }, Vec::new());
        while line.last() != Some(&b'\n') {
            line.push(news.next().await.ok_or(Unreachable::Refused)?);
        }
        Ok((serde_json::from_slice(&line).map_err(|_| Unreachable::Refused)?, news))
    }

    pub async fn pull(&self, pull: &Pull, patience: Duration) -> Result<Reply, Unreachable> {
        let answer = send(self.request(Method::POST, wire::PULL).json(pull).timeout(patience)).await?;
        let reply = answer.json().await.map_err(classify)?;
        // Values may be code, and without TLS they may come from a stranger who has taken a dead master's port.
        let has_values = matches!(&reply, Reply::Continue { orders, .. } if orders.new.iter().any(|new| !new.values.is_empty()));
        if has_values && !self.has_tls { Err(Unreachable::Refused) } else { Ok(reply) }
    }

    pub async fn status(&self, extent: Extent, patience: Duration) -> Result<Report, Unreachable> {
        let attempts = if extent.has_attempts { "0" } else { "none" };
        let runs = if extent.is_whole_job { "all" } else { "latest" };
        let route = format!("{}?attempts={attempts}&runs={runs}", wire::STATUS);
        send(self.request(Method::GET, &route).timeout(patience)).await?.json().await.map_err(classify)
    }

    pub async fn cancel(&self, patience: Duration) -> Result<(), Unreachable> {
        send(self.request(Method::POST, wire::CANCEL).timeout(patience)).await.map(drop)
    }
}

async fn send(request: RequestBuilder) -> Result<Response, Unreachable> {
    request.send().await.and_then(Response::error_for_status).map_err(classify)
}
