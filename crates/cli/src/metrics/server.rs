//! `cuota metrics --listen`: serves `/metrics` over HTTP.
//!
//! One thread talks to all clients, and never waits for any. Reports are made on other threads, so
//! that a driver or a file system that hangs delays a scrape only until a deadline.

use crate::devices::{Device, Devices};
use crate::error::{Error, Result};
use crate::output;
use crate::report::{Report, Source};
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode, body::Incoming, service::service_fn};
use hyper_util::rt::TokioIo;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};
use tokio::{net::TcpListener, sync::watch, task::JoinHandle, time};

/// Asking NVML for its processes holds up programs on the GPU, so a report serves for this long.
const REUSE_FOR: Duration = Duration::from_secs(1);
/// A scrape waits this long for the driver, and then as long for the ledger alone.
const REPORT_TIMEOUT: Duration = Duration::from_secs(3);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(15);
/// A further connection ends the oldest, so that idle clients keep no scrape out.
const MAX_CONNECTIONS: usize = 256;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Reads `PORT`, `:PORT` or `HOST:PORT`. Without a host, it is the loopback address.
pub fn address(typed: &str) -> std::result::Result<SocketAddr, String> {
    let typed = typed.trim().trim_start_matches("http://");
    let typed = typed.trim_end_matches("/metrics").trim_end_matches('/');
    if let Ok(port) = typed.trim_start_matches(':').parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let found = typed.to_socket_addrs().map(|mut all| all.next());
    found.ok().flatten().ok_or_else(|| {
        "not a port, or a known host and a port; for example 9836 or 0.0.0.0:9836".into()
    })
}

pub fn serve(address: SocketAddr, render: fn(&Report) -> String) -> Result {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let listener = TcpListener::bind(address).await;
        let listener = listener
            .map_err(|error| Error::new(format_args!("cannot listen on {address}: {error}")))?;
        let address = listener.local_addr()?;
        output::say(format_args!("serving http://{address}/metrics"));
        let reports = Arc::new(Reports::start(render));
        let mut connections = VecDeque::<JoinHandle<_>>::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                time::sleep(ACCEPT_RETRY).await;
                continue;
            };
            connections.retain(|connection| !connection.is_finished());
            if connections.len() == MAX_CONNECTIONS {
                connections.pop_front().inspect(JoinHandle::abort);
            }
            let reports = reports.clone();
            let service = service_fn(move |request| answer(request, reports.clone()));
            let connection = http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service);
            connections.push_back(tokio::spawn(time::timeout(CONNECTION_TIMEOUT, connection)));
        }
    })
}

async fn answer(
    request: Request<Incoming>,
    reports: Arc<Reports>,
) -> std::result::Result<Response<String>, Infallible> {
    let (status, text) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/metrics") => match reports.text().await {
            Ok(text) => (StatusCode::OK, text),
            Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"),
        },
        _ => (
            StatusCode::NOT_FOUND,
            "GET /metrics is all there is\n".into(),
        ),
    };
    let response = Response::builder()
        .status(status)
        .header(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8");
    Ok(response.body(text).expect("the header is valid"))
}

/// The metrics, or why there are none.
type Text = std::result::Result<String, String>;

struct Reports {
    whole: Maker,
    without_driver: Maker,
}

impl Reports {
    fn start(render: fn(&Report) -> String) -> Self {
        let text = move |source: &Source| Ok(render(&source.report()));
        // The devices keep their numbers in the labels while the driver is away.
        let known = Arc::new(OnceLock::<Vec<Device>>::new());
        let (found, mut kept) = (known.clone(), None);
        let whole = move || {
            // At boot, the driver may be loaded after this service has started.
            let devices = kept.take().map_or_else(Devices::find, Ok);
            if let Ok(devices) = &devices {
                found.get_or_init(|| devices.all.clone());
            }
            let source = Source::with(devices).map_err(|error| error.message)?;
            let made = text(&source);
            kept = Some(source.devices).filter(|devices| !devices.all.is_empty());
            made
        };
        let without_driver = move || {
            let devices = Devices::without_driver(known.get().cloned().unwrap_or_default());
            text(&Source::with(Ok(devices)).map_err(|error| error.message)?)
        };
        Self {
            whole: Maker::start(whole),
            without_driver: Maker::start(without_driver),
        }
    }

    async fn text(&self) -> Text {
        match self.whole.fresh().await {
            Some(text) => text,
            None => (self.without_driver.fresh().await)
                .unwrap_or_else(|| Err("the state folder gives no answer".into())),
        }
    }
}

/// A thread that makes the text when it is asked to.
struct Maker {
    ask: mpsc::SyncSender<()>,
    /// With the time at which it was finished.
    latest: watch::Receiver<Option<(Instant, Text)>>,
}

impl Maker {
    fn start(mut make: impl FnMut() -> Text + Send + 'static) -> Self {
        let ((ask, asked), (publish, latest)) = (mpsc::sync_channel(1), watch::channel(None));
        std::thread::spawn(move || {
            for () in &asked {
                let text = make();
                // Whoever has asked meanwhile gets this text.
                _ = asked.try_recv();
                _ = publish.send(Some((Instant::now(), text)));
            }
        });
        Self { ask, latest }
    }

    /// `None` if it does not come in time.
    async fn fresh(&self) -> Option<Text> {
        let (now, mut latest) = (Instant::now(), self.latest.clone());
        let is_fresh = |made: &Option<(Instant, Text)>| {
            made.as_ref().is_some_and(|(at, _)| now < *at + REUSE_FOR)
        };
        if !is_fresh(&latest.borrow()) {
            _ = self.ask.try_send(());
        }
        let made = time::timeout(REPORT_TIMEOUT, latest.wait_for(is_fresh)).await;
        made.ok()?.ok()?.clone().map(|(_, text)| text)
    }
}

#[test]
fn an_address_without_a_host_is_on_loopback() {
    for typed in ["9836", " :9836", "http://127.0.0.1:9836/metrics"] {
        assert_eq!(address(typed).unwrap().to_string(), "127.0.0.1:9836");
    }
    assert_eq!(address("[::]:1").unwrap().to_string(), "[::]:1");
    assert!(address("70000").is_err() && address("127.0.0.1").is_err());
}
