//! The API over plain HTTP on loopback: quick to call from a test, and easy to cut short.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::lab::{folder, kubectl};
use crate::support::{Process, tillerguard};

/// `kubectl proxy`.
pub struct Proxy {
    _process: Process,
    pub address: String,
}

impl Proxy {
    pub fn start() -> Arc<Self> {
        Self::start_with("")
    }

    /// With the rights of tillerguard's own account.
    pub fn as_tillerguard() -> Arc<Self> {
        Self::start_with(&format!("--kubeconfig {}", folder().join("tillerguard.conf").display()))
    }

    pub fn start_with(flags: &str) -> Arc<Self> {
        let mut process = Process(
            kubectl(&format!("proxy --port 0 {flags}")).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap(),
        );
        let mut line = String::new();
        BufReader::new(process.0.stdout.take().unwrap()).read_line(&mut line).unwrap();
        Arc::new(Self { _process: process, address: line.split_whitespace().last().unwrap().to_owned() })
    }

    pub fn call(&self, method: &str, path: &str, body: &Value) -> Value {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let kind = if method == "PATCH" { "merge-patch+json" } else { "json" };
        let head = format!(
            "{method} {path} HTTP/1.0\r\nHost: localhost\r\nContent-Type: application/{kind}\r\nContent-Length: {}",
            body.len()
        );
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap_or_else(|_| panic!("{reply}"))
    }

    pub fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.call("GET", path, &Value::Null)["items"].take()).unwrap()
    }

    #[track_caller]
    pub fn create(&self, path: &str, object: &Value) {
        let reply = self.call("POST", path, object);
        assert_ne!(reply["status"], "Failure", "{reply}");
    }

    pub fn create_many(&self, path: &str, count: usize, object: impl Fn(usize) -> Value + Sync) {
        thread::scope(|scope| {
            for first in 0..4 {
                let object = &object;
                scope.spawn(move || (first..count).step_by(4).for_each(|index| self.create(path, &object(index))));
            }
        });
    }

    /// Runs a command, and kills it once the API server has stored its `nth` write. False if it ended first.
    pub fn kill_after_write(&self, nth: usize, words: &str) -> bool {
        self.kill_after_write_of("", nth, words)
    }

    /// The same, counting only the writes that name `word`. The lock that it leaves is removed, to spare the wait.
    pub fn kill_after_write_of(&self, word: &str, nth: usize, words: &str) -> bool {
        let tap = Tap::new(self, nth).counting_only(word);
        let mut command = tillerguard(&format!("{words} {}", tap.flag));
        let mut process = Process(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        while !tap.has_cut() {
            if let Some(status) = process.0.try_wait().unwrap() {
                assert!(status.success(), "{words} failed before write {nth}");
                return false;
            }
        }
        let holder = format!("(process {} on", process.0.id());
        drop(process);
        let locks = self.list("/api/v1/configmaps?fieldSelector=metadata.name%3Dtillerguard-lock");
        for lock in locks.iter().filter(|lock| lock["metadata"]["annotations"].to_string().contains(&holder)) {
            let namespace = lock["metadata"]["namespace"].as_str().unwrap();
            self.call("DELETE", &format!("/api/v1/namespaces/{namespace}/configmaps/tillerguard-lock"), &Value::Null);
        }
        true
    }
}

/// Calls `attempt` with each number from `first` on, until it returns false. Three run at once, since a command mostly
/// waits for controllers. Returns how many returned true.
pub fn for_each_write(first: usize, attempt: impl Fn(usize) -> bool + Sync) -> usize {
    let next = AtomicUsize::new(first);
    let work = || std::iter::repeat_with(|| attempt(next.fetch_add(1, Ordering::SeqCst))).take_while(|more| *more);
    thread::scope(|scope| [(); 3].map(|()| scope.spawn(|| work().count())).map(|one| one.join().unwrap()).iter().sum())
}

/// Stands between a program and a `Proxy`, to cut it off or turn it away.
pub struct Tap {
    /// Sends a program through it.
    pub flag: String,
    address: SocketAddr,
    stored: mpsc::Receiver<()>,
    state: Arc<TapState>,
}

#[derive(Default)]
struct TapState {
    writes: AtomicUsize,
    requests: AtomicUsize,
    delay: Mutex<Duration>,
    word: Mutex<String>,
    is_busy: AtomicBool,
    is_closed: AtomicBool,
    clients: Mutex<Vec<TcpStream>>,
}

impl Tap {
    /// Nothing is heard after write number `nth`.
    pub fn new(proxy: &Proxy, nth: usize) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, upstream) = (listener.local_addr().unwrap(), proxy.address.clone());
        let (sender, stored) = mpsc::channel();
        let state = Arc::new(TapState::default());
        let shared = state.clone();
        thread::spawn(move || {
            for mut client in listener.incoming().flatten().take_while(|_| !shared.is_closed.load(Ordering::SeqCst)) {
                if shared.is_busy.load(Ordering::SeqCst) {
                    let _ = client.read(&mut [0; 8192]);
                    let _ = client
                        .write_all(b"HTTP/1.1 429 Too Many Requests\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
                } else {
                    shared.clients.lock().unwrap().push(client.try_clone().unwrap());
                    relay(client, TcpStream::connect(&upstream).unwrap(), nth, shared.clone(), sender.clone());
                }
            }
        });
        Self { flag: format!("--server http://{address}"), address, stored, state }
    }

    /// Passes over the writes that don't name `word`.
    pub fn counting_only(self, word: &str) -> Self {
        word.clone_into(&mut self.state.word.lock().unwrap());
        self
    }

    /// Holds each request back this long, as a slow link would.
    #[allow(dead_code, reason = "for the benchmark")]
    pub fn delaying(self, delay: Duration) -> Self {
        *self.state.delay.lock().unwrap() = delay;
        self
    }

    #[allow(dead_code, reason = "for the benchmark")]
    pub fn requests(&self) -> usize {
        self.state.requests.load(Ordering::SeqCst)
    }

    /// Whether the last write has been stored. It waits a moment.
    pub fn has_cut(&self) -> bool {
        self.stored.recv_timeout(Duration::from_millis(20)).is_ok()
    }

    pub fn writes(&self) -> usize {
        self.state.writes.load(Ordering::SeqCst)
    }

    /// While busy, every call gets a 429. Open connections, watches among them, are dropped.
    pub fn set_busy(&self, is_busy: bool) {
        self.state.is_busy.store(is_busy, Ordering::SeqCst);
        for client in self.state.clients.lock().unwrap().drain(..) {
            let _ = client.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.state.is_closed.store(true, Ordering::SeqCst);
        self.set_busy(true);
        let _ = TcpStream::connect(self.address);
    }
}

/// Passes one connection through. The reply to write number `nth` is held back, and no later write is sent.
fn relay(mut client: TcpStream, mut server: TcpStream, nth: usize, state: Arc<TapState>, stored: mpsc::Sender<()>) {
    let (mut from_client, mut from_server) = (client.try_clone().unwrap(), server.try_clone().unwrap());
    let is_last = Arc::new(AtomicBool::new(false));
    let holds_reply = is_last.clone();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from_client.read(&mut buffer) {
            let text = String::from_utf8_lossy(&buffer[..length]);
            let line = text.lines().next().unwrap_or_default();
            let changes = ["POST /", "PUT /", "PATCH /", "DELETE /"].iter().any(|method| line.starts_with(method));
            if changes || line.starts_with("GET /") {
                state.requests.fetch_add(1, Ordering::SeqCst);
                let delay = *state.delay.lock().unwrap();
                thread::sleep(delay);
            }
            if changes
                && text.contains(&*state.word.lock().unwrap())
                && !line.contains("dryRun")
                && !line.contains("accessreviews")
                && !line.contains("selfsubjectreviews")
            {
                match state.writes.fetch_add(1, Ordering::SeqCst) + 1 {
                    count if count > nth => return,
                    count => is_last.store(count == nth, Ordering::SeqCst),
                }
            }
            let _ = server.write_all(&buffer[..length]);
        }
        let _ = server.shutdown(Shutdown::Both);
    });
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from_server.read(&mut buffer) {
            let _ = if holds_reply.load(Ordering::SeqCst) {
                stored.send(()).is_ok()
            } else {
                client.write_all(&buffer[..length]).is_ok()
            };
        }
    });
}

/// Plays the kubelet, which these clusters lack: it marks Tiller's pods and the gate's trial as Ready until it is dropped.
pub struct Kubelet(Arc<AtomicBool>, Option<thread::JoinHandle<()>>);

impl Kubelet {
    pub fn start(proxy: &Arc<Proxy>) -> Self {
        Self::start_only(proxy, |_| true)
    }

    /// It runs only those pods that `starts` picks.
    pub fn start_only(proxy: &Arc<Proxy>, starts: fn(&Value) -> bool) -> Self {
        let selectors = ["app%3Dhelm", "app.kubernetes.io/managed-by%3Dtillerguard"];
        let (proxy, stopped) = (proxy.clone(), Arc::new(AtomicBool::new(false)));
        let is_stopped = stopped.clone();
        let thread = thread::spawn(move || {
            while !is_stopped.load(Ordering::SeqCst) {
                let pending = |labels| {
                    proxy.list(&format!("/api/v1/pods?labelSelector={labels}&fieldSelector=status.phase%3DPending"))
                };
                for pod in selectors.iter().flat_map(pending).filter(starts) {
                    let [namespace, name] = ["namespace", "name"].map(|field| pod["metadata"][field].as_str().unwrap());
                    // Like a real kubelet. The signer restarts a pod that ran before its Secret was written.
                    let secret = format!("/api/v1/namespaces/{namespace}/secrets/tillerguard-tls");
                    let mounts_secret = pod["spec"]["volumes"].to_string().contains(r#""tillerguard-tls""#);
                    if mounts_secret && proxy.call("GET", &secret, &Value::Null)["code"] == 404 {
                        continue;
                    }
                    let status =
                        json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
                    proxy.call("PATCH", &format!("/api/v1/namespaces/{namespace}/pods/{name}/status"), &status);
                }
                thread::sleep(Duration::from_millis(200));
            }
        });
        Self(stopped, Some(thread))
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
        let _ = self.1.take().map(thread::JoinHandle::join);
    }
}
