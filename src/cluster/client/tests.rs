use std::convert::Infallible;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use axum::http::Response;
use futures::future::try_join_all;
use kube::client::Body;

use super::*;
use crate::cluster::kinds::SECRET;

#[derive(Default)]
struct Load {
    now: AtomicUsize,
    most: AtomicUsize,
    refused: AtomicUsize,
}

/// It answers 429 to a call that finds `capacity` others under way.
fn server_with(capacity: Arc<AtomicUsize>) -> (Cluster, Arc<Load>) {
    let load = Arc::new(Load::default());
    let shared = load.clone();
    let serve = move |_: Request<Body>| {
        let (load, capacity) = (shared.clone(), capacity.load(SeqCst));
        async move {
            if load.now.load(SeqCst) >= capacity {
                load.refused.fetch_add(1, SeqCst);
                return Response::builder().status(429).header("retry-after", "1").body(Body::empty());
            }
            load.most.fetch_max(load.now.fetch_add(1, SeqCst) + 1, SeqCst);
            tokio::time::sleep(Duration::from_millis(100)).await;
            load.now.fetch_sub(1, SeqCst);
            Response::builder().body(Body::from(b"{}".to_vec()))
        }
    };
    (Cluster::new(Client::new(tower::service_fn(serve), "default")), load)
}

#[tokio::test(start_paused = true)]
async fn calls_share_one_limit_which_follows_a_busy_server() {
    let capacity = Arc::new(AtomicUsize::new(3));
    let (cluster, load) = server_with(capacity.clone());
    let clones = [cluster.dry(), cluster];
    let call_many = || try_join_all((0..1000).map(|index| clones[index % 2].get_path("/")));
    call_many().await.unwrap();
    assert!(load.refused.load(SeqCst) < 150, "{:?}", load.refused);

    capacity.store(usize::MAX, SeqCst);
    call_many().await.unwrap();
    assert_eq!(load.most.load(SeqCst), CALLS_AT_ONCE);
}

#[tokio::test]
async fn a_page_grows_with_small_objects_and_is_asked_for_again_if_it_meets_large_ones() {
    const SMALL: usize = 1100;
    const ALL: usize = 1200;
    let limits = Arc::new(std::sync::Mutex::new(Vec::new()));
    let asked = limits.clone();
    let serve = move |request: Request<Body>| {
        let number = |name: &str| {
            let mut pairs = form_urlencoded::parse(request.uri().query().unwrap().as_bytes());
            pairs.find(|(key, _)| key == name).unwrap().1.parse::<usize>().unwrap_or_default()
        };
        let (start, end) = (number("continue"), ALL.min(number("continue") + number("limit")));
        asked.lock().unwrap().push(number("limit"));
        let item = |index: usize| json!({"index": index, "data": "a".repeat(if index < SMALL { 1 } else { 100_000 })});
        let token = (end < ALL).then(|| end.to_string());
        let page = json!({"metadata": {"continue": token}, "items": (start..end).map(item).collect::<Value>()});
        std::future::ready(Ok::<_, Infallible>(Response::new(Body::from(page.to_string().into_bytes()))))
    };
    let cluster = Cluster::new(Client::new(tower::service_fn(serve), "default"));
    let mut pages = cluster.pages(Query { page_size: 25, ..SECRET.all_in("team") }).unwrap().growing();
    let mut visited = Vec::new();
    while pages.visit_next(|json| parse(json).map(|item| visited.push(item["index"].clone()))).await.unwrap() {}
    assert_eq!(json!(visited), (0..ALL).collect::<Value>());
    assert_eq!(*limits.lock().unwrap(), [25, 1000, 1000, 25, 50, 100, 25, 25, 25, 25]);
}
