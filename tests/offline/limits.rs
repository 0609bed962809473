//! The limits in `docs/limits.md`, each tried under a cap on memory and processor time.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use serde_json::json;

use crate::dev::{CERTIFICATES, Dev};
use crate::support::https::Connection;
use crate::support::{Run, certificate_request, decode, program, review, safe_pod, tillerguard, unsafe_pod};

/// `command`, with the 256 MiB that a container gets and 60 s of processor time.
pub fn capped(command: &Command) -> Command {
    let mut capped = program("sh", r#"-c 'ulimit -d 262144; ulimit -t 60; exec "$@"' sh"#);
    capped.arg(command.get_program()).args(command.get_args());
    capped
}

#[test]
fn a_review_with_too_many_or_too_deep_values_is_refused() {
    let dev = Dev::start("");
    let many = format!("[{}\"\"]", "\"\",".repeat(1_300_000));
    let deep = "[".repeat(1_000_000) + &"]".repeat(1_000_000);
    for (args, cause) in [(many, "limit of 100000"), (deep, "recursion limit")] {
        let mut pod = unsafe_pod();
        pod["spec"]["containers"][0]["args"] = json!("ARGS");
        let reply = dev.webhook.post("/validate", "", review(&pod, None).to_string().replace("\"ARGS\"", &args)).json();
        assert!(reply["response"]["allowed"] == false && reply.to_string().contains(cause), "{reply}");
        let unchanged = review(&pod, Some(&pod)).to_string().replace("\"ARGS\"", &args);
        assert_eq!(dev.webhook.post("/validate", "", unchanged).json()["response"]["allowed"], true);
    }
}

#[test]
fn a_huge_pod_with_no_tiller_passes_even_when_tiller_creates_it() {
    let dev = Dev::start("");
    let pod = json!({"kind": "Pod", "spec": {"containers": [{"image": "nginx", "args": vec![""; 200_000]}]}});
    for user in ["developer", "system:serviceaccount:team:tiller"] {
        let mut review = review(&pod, None);
        review["request"]["userInfo"]["username"] = json!(user);
        let reply = dev.webhook.post("/validate", "", review.to_string()).json();
        assert_eq!(reply["response"], json!({"uid": "the-uid", "allowed": true}));
    }
}

#[test]
fn headers_past_the_limit_are_refused() {
    let dev = Dev::start("");
    let body = review(&safe_pod(), None).to_string();
    let with_header =
        |size: usize| dev.webhook.post("/mutate", &format!("X-Pad: {}\r\n", "x".repeat(size)), &body).code;
    assert_eq!([with_header(100 << 10), with_header(129 << 10)], [200, 431]);
}

#[test]
fn many_large_reviews_at_once_take_turns() {
    let dev = Dev::start("");
    let mut pod = safe_pod();
    pod["metadata"]["annotations"] = json!({"padding": "x".repeat(7 << 20)});
    let body = review(&pod, None).to_string();
    let webhook = &dev.webhook;
    let codes: Vec<u16> = std::thread::scope(|scope| {
        let calls: Vec<_> =
            (0..40).map(|_| scope.spawn(|| webhook.try_send("POST", "/mutate", "", body.as_bytes()))).collect();
        calls.into_iter().flat_map(|call| call.join().unwrap()).map(|reply| reply.code).collect()
    });
    // On a slow machine the last in the queue are turned away; what matters is that the service lives.
    assert!(codes.contains(&200) && codes.iter().all(|code| [200, 408].contains(code)), "{codes:?}");
    assert_eq!(dev.webhook.get("/healthz").code, 200);
}

#[test]
fn a_pod_may_hold_a_hundred_tillers() {
    for (count, code, words) in [(100, 0, "allowed"), (101, 1, "limit of 100 Tillers")] {
        let mut pod = safe_pod();
        pod["spec"]["containers"] = json!(vec![pod["spec"]["containers"][0].take(); count]);
        tillerguard("check -").feed(pod.to_string()).exits(code).says(words);
    }
}

#[test]
fn a_script_past_the_limit_is_refused_only_if_it_may_start_tiller() {
    for (size, last, code, words) in [
        (128 << 10, "echo tiller", 0, "No Tiller found"),
        ((128 << 10) + 1, "echo tiller", 1, "limit of 131072 bytes"),
        (1 << 20, "echo", 0, "No Tiller found"),
    ] {
        let script = " ".repeat(size - last.len()) + last;
        let container = json!({"image": "toolbox", "command": ["sh", "-c", script], "env": [{"value": "tiller"}]});
        let pod = json!({"kind": "Pod", "spec": {"serviceAccountName": "a", "containers": [container]}});
        tillerguard("check -").feed(pod.to_string()).exits(code).says(words);
    }
}

#[cfg(target_os = "linux")]
fn processor_time(dev: &Dev) -> Duration {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", dev.process.0.id())).unwrap();
    let ticks: u64 = stat.split(' ').skip(13).take(2).map(|field| field.parse::<u64>().unwrap()).sum();
    Duration::from_millis(ticks * 10)
}

/// With `--nocapture` this prints the cost of each.
#[test]
#[cfg(target_os = "linux")]
fn the_costliest_reviews_take_under_100_mib() {
    let script = |part: &str, size: usize| json!({"image": "toolbox", "command": ["sh", "-c", part.repeat(size / part.len()) + ";/tiller"]});
    let doubling = json!({"image": "tiller", "env": [{"name": "A", "value": "a".repeat(500)}], "args": [format!("-v={}", "$(A)".repeat(130))]});
    let (long, many) =
        (|part: &str| part.repeat(7 << 20), |container, count| json!({"containers": vec![container; count]}));
    let volume = json!({"name": long("a"), "secret": {"secretName": "tillerguard-tls"}});
    for (what, name, spec) in [
        ("one long script", "a".into(), many(script("a;", 7 << 20), 1)),
        ("scripts of commands", "a".into(), many(script("a;", 131_000), 2)),
        ("scripts of words", "a".into(), many(script("a ", 131_000), 2)),
        ("many scripts", "a".into(), many(script("a;", 131_000), 56)),
        ("many Tillers", "a".into(), many(json!({"image": "tiller"}), 49_000)),
        ("many lookalikes", "a".into(), many(json!({"image": "tiller-proxy"}), 49_000)),
        ("many variables", "a".into(), many(doubling, 6000)),
        ("a long image", "a".into(), many(json!({"image": long("-") + "tiller"}), 1)),
        ("a long container name", "a".into(), many(json!({"image": "tiller", "name": long("\x7f")}), 1)),
        (
            "a long address",
            "a".into(),
            many(json!({"image": "tiller", "args": ["-listen", format!(":{}", long("a"))]}), 1),
        ),
        ("a long pod name", long("\x7f"), many(json!({"image": "tiller"}), 1)),
        (
            "a long volume name",
            "a".into(),
            json!({"volumes": [volume], "containers": vec![json!({"image": "tiller"}); 100]}),
        ),
    ] {
        let dev = Dev::start("");
        let body = review(&json!({"kind": "Pod", "metadata": {"name": name}, "spec": spec}), None).to_string();
        let times = ["/mutate", "/validate"].map(|path| {
            let start = processor_time(&dev);
            assert_eq!(dev.webhook.post(path, "", &body).code, 200, "{what}");
            processor_time(&dev).saturating_sub(start)
        });
        let status = std::fs::read_to_string(format!("/proc/{}/status", dev.process.0.id())).unwrap();
        let peak: u64 = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
        println!("{what}: {} MiB, {times:.2?}", peak / 1024);
        assert!(peak < 100 * 1024, "{what}: {peak} KiB");
    }
}

#[test]
fn stalled_senders_make_way_for_an_ordinary_review() {
    let dev = Dev::start("");
    let start =
        format!("POST /mutate HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n{}", 8 << 20, " ".repeat(66_000));
    let mut stalled = [(); 5].map(|()| dev.webhook.connect().unwrap());
    for sender in &mut stalled {
        sender.write_all(start.as_bytes()).unwrap();
    }
    let mut pod = safe_pod();
    pod["metadata"]["annotations"] = json!({"padding": "x".repeat(70_000)});
    assert_eq!(dev.webhook.post("/mutate", "", review(&pod, None).to_string()).code, 200);
    let replies = stalled.map(|mut sender| {
        let mut reply = [0; 1024];
        let length = sender.read(&mut reply).unwrap();
        String::from_utf8_lossy(&reply[..length]).into_owned()
    });
    assert!(replies.iter().any(|reply| reply.contains("while others waited")), "{replies:?}");
}

#[test]
#[ignore = "takes two minutes"]
fn an_idle_connection_outlasts_the_api_servers_90_seconds_and_is_then_closed() {
    let dev = Dev::start("");
    let mut stream = dev.webhook.connect().unwrap();
    stream.sock.set_read_timeout(Some(Duration::from_secs(100))).unwrap();
    assert_eq!(Connection::new(&mut stream).send("GET", "/healthz", "", b"").unwrap().code, 200);
    assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    assert!(!stream.read_to_end(&mut Vec::new()).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock));
}

#[test]
fn a_volume_with_thousands_of_repeated_keys_is_still_known_as_ours() {
    let mut pod = safe_pod();
    pod["spec"]["volumes"] = json!([{"name": "own", "secret": {"KEYS": 0}}]);
    let keys = "\"defaultMode\":420,".repeat(45_000) + &vec!["\"secretName\":\"tillerguard-tls\""; 45_000].join(",");
    let body = review(&pod, None).to_string().replace("\"KEYS\":0", &keys);
    let patch = decode(&Dev::start("").webhook.post("/mutate", "", body).json()["response"]["patch"]);
    assert!(patch.contains("\"name\":\"own\"") && !patch.contains("/spec/volumes"), "{patch}");
}

#[test]
fn idle_connections_make_way_and_slow_ones_are_closed() {
    let dev = Dev::start("");
    let mut idle: Vec<TcpStream> = (0..600).map(|_| TcpStream::connect(&dev.signer_address).unwrap()).collect();
    assert_eq!(dev.request(&certificate_request().1).code, 201);
    idle[0].set_nonblocking(true).unwrap();
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0, "the quietest was closed at once");

    let [mut headers, mut body] = [(); 2].map(|()| dev.webhook.connect().unwrap());
    headers.write_all(b"POST /mutate HTTP/1.1\r\nHost:").unwrap();
    body.write_all(b"POST /mutate HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{").unwrap();
    let mut status = [0; 12];
    body.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 408");
    assert_eq!(headers.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::UnexpectedEof);
    assert_eq!(idle[599].read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_user_with_a_thousand_groups_gets_a_certificate() {
    let groups = "X-Remote-Group: one-of-many-groups-in-a-large-directory\r\n".repeat(1000);
    let reply = Dev::start("").signer.post(
        CERTIFICATES,
        &format!("X-Remote-User: a\r\n{groups}"),
        certificate_request().1.to_string(),
    );
    assert_eq!(reply.code, 201);
}

#[test]
fn a_file_that_would_explode_is_refused() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let aliases = format!("kind: A\na0: &a0 [x]\n{}", (1..12).map(level).collect::<Vec<_>>().concat());
    let text = format!("kind: A\na: &a {}\nb: [{}]\n", "x".repeat(1 << 20), "*a,".repeat(2000));
    let nested = |open: &str| format!("{open}{}", "[".repeat(100_000));
    for input in [aliases, text, nested("kind: A\na: "), nested("{\"kind\": "), "#".repeat(65 << 20)] {
        for command in ["check -", "harden -"] {
            let output = capped(&tillerguard(command)).feed(&input).exits(2);
            assert!(output.stderr.contains("limit") && output.stderr.len() < 1000, "{}", output.stderr);
        }
    }
}
