//! As much of an API server as a plan depends on: UIDs, resource versions, preconditions, dry runs and label selectors,
//! with a Deployment controller that acts at once. The cluster tests hold the same plans to a real one.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::cluster::{label, name_of, namespace_of};
use crate::json::text;

#[derive(Default)]
pub struct Api {
    /// By plural, namespace and name.
    objects: BTreeMap<[String; 3], Value>,
    clock: u64,
    /// Each template that the Deployment has had, oldest first, with the annotations that its ReplicaSet collected.
    replica_sets: Vec<(Value, Value)>,
}

impl Api {
    pub fn all(&self, plural: &str) -> Vec<Value> {
        self.objects.iter().filter(|(key, _)| key[0] == plural).map(|(_, object)| object.clone()).collect()
    }

    /// Creates the object, or replaces it whole whatever its version, as Tiller does.
    pub fn put(&mut self, plural: &str, mut object: Value) -> Value {
        self.clock += 1;
        let key = [plural, namespace_of(&object), name_of(&object)].map(str::to_owned);
        let uid =
            self.objects.get(&key).map_or(json!(format!("uid-{}", self.clock)), |old| old["metadata"]["uid"].clone());
        object["metadata"]["uid"] = uid;
        object["metadata"]["resourceVersion"] = json!(self.clock.to_string());
        if plural == "deployments" {
            self.control(&mut object);
        }
        self.objects.insert(key, object.clone());
        object
    }

    pub fn remove(&mut self, plural: &str, namespace: &str, name: &str) {
        self.objects.remove(&[plural, namespace, name].map(str::to_owned));
    }

    /// Like kubectl's, it brings the old ReplicaSet's annotations back too.
    pub fn rollout_undo(&mut self) {
        let [.., (template, annotations), _] = self.replica_sets.as_slice() else { return };
        let mut deployment = self.all("deployments").remove(0);
        (deployment["spec"]["template"], deployment["metadata"]["annotations"]) =
            (template.clone(), annotations.clone());
        self.put("deployments", deployment);
    }

    fn control(&mut self, deployment: &mut Value) {
        let (template, replicas) = (deployment["spec"]["template"].clone(), deployment["spec"]["replicas"].clone());
        let known = self.replica_sets.iter().position(|(known, _)| *known == template);
        let (_, mut annotations) = known.map_or_else(Default::default, |index| self.replica_sets.remove(index));
        if deployment["metadata"]["annotations"].is_object() {
            json_patch::merge(&mut annotations, &deployment["metadata"]["annotations"]);
        }
        self.replica_sets.push((template.clone(), annotations));

        deployment["status"] = json!({"replicas": replicas, "readyReplicas": replicas});
        let Value::Object(owner) = &deployment["metadata"] else { return };
        let (mut pod, namespace) = (template, text(&owner["namespace"]));
        pod["metadata"]["name"] = json!("tiller-pod");
        pod["metadata"]["namespace"] = json!(namespace);
        pod["metadata"]["ownerReferences"] = json!([{"name": owner["name"], "uid": owner["uid"], "controller": true}]);
        self.remove("pods", namespace, "tiller-pod");
        if replicas != 0 {
            self.put("pods", pod);
        }
    }

    /// The status code and the body.
    pub fn answer(&mut self, method: &str, path: &str, query: &str, body: Value) -> (u16, Value) {
        let parts: Vec<&str> = path.split('/').skip(if path.starts_with("/apis") { 4 } else { 3 }).collect();
        let key = match parts[..] {
            [] if path == "/version" => return (200, json!({"gitVersion": "v1.34.0"})),
            [] if ["/apis", "/api/v1"].contains(&path) => {
                return (200, json!({"resources": [{"name": "services", "kind": "Service", "namespaced": true}]}));
            }
            ["selfsubjectaccessreviews"] => return (201, json!({"status": {"allowed": true}})),
            ["namespaces", namespace, plural, name] => [plural, namespace, name],
            ["namespaces", namespace, plural] => [plural, namespace, name_of(&body)],
            [plural, name] => [plural, "", name],
            [plural] => [plural, "", name_of(&body)],
            _ => return failure(404),
        };
        let key = key.map(str::to_owned);
        if method == "GET" && key[2].is_empty() {
            return (200, json!({"items": self.list(&key[0], &key[1], query)}));
        }
        let conditions = &body[if method == "DELETE" { "preconditions" } else { "metadata" }];
        let holds = |stored: &Value| {
            ["uid", "resourceVersion"]
                .iter()
                .all(|field| [&Value::Null, &stored["metadata"][field]].contains(&&conditions[field]))
        };
        let object = match (method, self.objects.get(&key).cloned()) {
            ("POST", None) | ("PUT", Some(_)) if self.objects.get(&key).is_none_or(holds) => body,
            (_, None) => return failure(404),
            ("GET", Some(stored)) => return (200, stored),
            ("PATCH", Some(mut stored)) if holds(&stored) => {
                json_patch::merge(&mut stored, &body);
                stored
            }
            ("DELETE", Some(stored)) if holds(&stored) => stored,
            _ => return failure(409),
        };
        match method {
            _ if query.contains("dryRun") => (200, object),
            "DELETE" => (200, self.objects.remove(&key).unwrap()),
            _ => (200, self.put(&key[0], object)),
        }
    }

    fn list(&self, plural: &str, namespace: &str, query: &str) -> Vec<Value> {
        let selector = query.split('&').find_map(|pair| pair.strip_prefix("labelSelector=")).unwrap_or_default();
        let selector = percent_decode_str(selector).decode_utf8_lossy();
        let matches =
            |object: &Value, term: &str| match (term.split_once("!="), term.split_once('='), term.strip_prefix('!')) {
                (Some((key, value)), ..) => label(object, key) != value,
                (_, Some((key, value)), _) => label(object, key) == value,
                (.., Some(key)) => label(object, key).is_empty(),
                _ => term.is_empty() || !label(object, term).is_empty(),
            };
        let mut objects = self.all(plural);
        objects.retain(|object| {
            ["", namespace_of(object)].contains(&namespace) && selector.split(',').all(|term| matches(object, term))
        });
        objects
    }
}

fn failure(code: u16) -> (u16, Value) {
    (
        code,
        json!({"kind": "Status", "status": "Failure", "code": code, "message": format!("the server answered {code}")}),
    )
}
