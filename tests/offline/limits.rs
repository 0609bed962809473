//! The limits in `docs/limits.md`, each tried under a cap on memory and processor time.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::json;

use crate::dev::{CERTIFICATES, Dev};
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
fn a_pod_with_thousands_of_tillers_is_patched() {
    let dev = Dev::start("");
    let mut pod = safe_pod();
    pod["spec"]["containers"] = json!(vec![pod["spec"]["containers"][0].take(); 5000]);
    assert_eq!(
        dev.webhook.post("/mutate", "", review(&pod, None).to_string()).json()["response"]["patchType"],
        "JSONPatch"
    );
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
            assert!(
                ["limit", "too large or too complex"].iter().any(|cause| output.stderr.contains(cause))
                    && output.stderr.len() < 1000,
                "{}",
                output.stderr
            );
        }
    }
}
