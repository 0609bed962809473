//! Kubernetes quantities, which the API server stores in another spelling than a chart may use.

use serde_json::Value;

use crate::json::text;

/// `kube_quantity` would not do: it reads a bare suffix, such as `k`, as zero, and so takes different texts for equal.
pub fn quantity(value: &Value) -> Option<f64> {
    if value.is_number() {
        return value.as_f64();
    }
    let digits = text(value).trim_end_matches(char::is_alphabetic);
    let suffix = &text(value)[digits.len()..];
    let (base, prefix) = suffix.strip_suffix('i').map_or((1000_f64, suffix), |prefix| (1024.0, prefix));
    let powers = [
        ("n", -3),
        ("u", -2),
        ("m", -1),
        ("", 0),
        ("k", 1),
        ("K", 1),
        ("M", 2),
        ("G", 3),
        ("T", 4),
        ("P", 5),
        ("E", 6),
    ];
    Some(digits.parse::<f64>().ok()? * base.powi(powers.iter().find(|(own, _)| *own == prefix)?.1))
}
