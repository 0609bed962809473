//! The API server, called as its administrator. A start of kubectl costs as much as dozens of these calls.

use std::fs;
use std::net::TcpStream;
use std::sync::LazyLock;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::{ClientConnection, StreamOwned};
use serde_json::{Value, json};

use crate::lab::folder;
use crate::support::eventually;
use crate::support::https::{Client, Connection, Reply};

pub const ADDRESS: &str = "127.0.0.1:26443";

type TlsConnection = Connection<StreamOwned<ClientConnection, TcpStream>>;

/// Unlike `Api`, it never repeats a call, so the benchmark can time one.
pub fn admin_connection() -> TlsConnection {
    static CLIENT: LazyLock<Client> = LazyLock::new(|| {
        let file = |name: &str| fs::read_to_string(folder().join(name)).unwrap();
        Client::new(ADDRESS, &file("ca.crt"), Some((&file("admin.crt"), &file("admin.key"))))
    });
    Connection::new(CLIENT.connect().unwrap())
}

pub struct Api(TlsConnection);

impl Api {
    pub fn connect() -> Self {
        Self(admin_connection())
    }

    pub fn send(&mut self, method: &str, path: &str, body: &Value) -> Reply {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let mut reply = None;
        // The server turns calls away while it fills its cache of a kind.
        eventually("the API server has time", || {
            reply.insert(self.0.send(method, path, "", body.as_bytes()).unwrap()).code != 429
        });
        reply.unwrap()
    }

    #[track_caller]
    pub fn create(&mut self, path: &str, object: &Value) -> Value {
        let reply = self.send("POST", path, object);
        assert_eq!(reply.code, 201, "{path}: {reply:?}");
        reply.json()
    }

    /// Any failure but "not found" fails the test, so that a mistake can't pass for an absence.
    #[track_caller]
    pub fn get(&mut self, path: &str) -> Option<Value> {
        let reply = self.send("GET", path, &Value::Null);
        assert!([200, 404].contains(&reply.code), "{path}: {reply:?}");
        (reply.code == 200).then(|| reply.json())
    }

    /// Finds a resource by any of the names that kubectl takes. Returns its entry in discovery, and its version's path.
    fn discover(&mut self, name: &str) -> (Value, String) {
        let groups = self.get("/apis").unwrap();
        let versions = items(&groups["groups"]).iter().flat_map(|group| items(&group["versions"]));
        let paths = versions.map(|version| format!("/apis/{}", version["groupVersion"].as_str().unwrap()));
        let has_name = |resource: &&Value| {
            resource["name"] == name
                || resource["kind"].as_str().unwrap().eq_ignore_ascii_case(name)
                || items(&resource["shortNames"]).contains(&json!(name))
        };
        let found = ["/api/v1".to_owned()].into_iter().chain(paths).find_map(|path| {
            let served = Some(self.send("GET", &path, &Value::Null)).filter(|reply| reply.code == 200)?.json();
            let is_whole = |resource: &&Value| !resource["name"].as_str().unwrap().contains('/');
            Some((items(&served["resources"]).iter().filter(is_whole).find(has_name)?.clone(), path))
        });
        found.unwrap_or_else(|| panic!("the server has no resource {name}"))
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The arguments of a `kubectl get`.
struct Query {
    namespace: Option<String>,
    selectors: String,
    /// Each resource, with the name of an object or with none for a list.
    targets: Vec<(String, Option<String>)>,
}

impl Query {
    fn parse(words: &str) -> Self {
        let (mut namespace, mut selectors) =
            (Some("default".to_owned()), form_urlencoded::Serializer::new(String::new()));
        let (mut words, mut operands) = (shlex::split(words).unwrap().into_iter(), Vec::new());
        while let Some(word) = words.next() {
            match word.as_str() {
                "-A" => namespace = None,
                "-n" => namespace = words.next(),
                "-l" => _ = selectors.append_pair("labelSelector", &words.next().unwrap()),
                "--field-selector" => _ = selectors.append_pair("fieldSelector", &words.next().unwrap()),
                flag if flag.starts_with('-') => panic!("{flag} needs kubectl itself"),
                _ => operands.push(word),
            }
        }
        let named = |resource: &str, name: &str| (resource.to_owned(), Some(name.to_owned()));
        let targets = match operands.as_slice() {
            [resources] if !resources.contains('/') => resources.split(',').map(|one| (one.into(), None)).collect(),
            [resource, names @ ..] if !resource.contains('/') => {
                names.iter().map(|name| named(resource, name)).collect()
            }
            all => all
                .iter()
                .map(|one| one.split_once('/').unwrap())
                .map(|(resource, name)| named(resource, name))
                .collect(),
        };
        Self { namespace, selectors: selectors.finish(), targets }
    }

    /// Has `None` for each name that was not found.
    #[track_caller]
    fn run(&self) -> Vec<Option<Value>> {
        let (mut api, mut objects) = (Api::connect(), Vec::new());
        for (resource, name) in &self.targets {
            let (resource, version) = api.discover(resource);
            let namespace = self.namespace.as_ref().filter(|_| resource["namespaced"] == true);
            let scope = namespace.map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
            let path = format!("{version}{scope}/{}", resource["name"].as_str().unwrap());
            if let Some(name) = name {
                objects.push(api.get(&format!("{path}/{}", utf8_percent_encode(name, NON_ALPHANUMERIC))));
                continue;
            }
            let list = api.get(&format!("{path}?{}", self.selectors)).unwrap();
            for mut object in items(&list["items"]).iter().cloned() {
                (object["apiVersion"], object["kind"]) = (list["apiVersion"].clone(), resource["kind"].clone());
                objects.push(Some(object));
            }
        }
        for object in objects.iter_mut().flatten() {
            object["metadata"].as_object_mut().unwrap().shift_remove("managedFields");
        }
        objects
    }
}

/// What `kubectl get -o json` prints for these arguments.
#[track_caller]
pub fn get(words: &str) -> Value {
    let query = Query::parse(words);
    let Some(mut objects) = query.run().into_iter().collect::<Option<Vec<Value>>>() else {
        panic!("not found: {words}")
    };
    match query.targets.as_slice() {
        [(_, Some(_))] => objects.remove(0),
        _ => json!({"apiVersion": "v1", "kind": "List", "items": objects}),
    }
}

#[track_caller]
pub fn list(words: &str) -> Vec<Value> {
    get(words)["items"].as_array().unwrap().clone()
}

/// Whether `kubectl get` finds any object with these arguments.
#[track_caller]
pub fn exists(words: &str) -> bool {
    Query::parse(words).run().iter().any(Option::is_some)
}
