use std::time::Duration;

use jiff::Timestamp;
use proptest::prelude::*;
use rcgen::{BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair, PublicKeyData};

use super::request::RequestError;
use super::*;

pub const HOUR: Duration = Duration::from_hours(1);

pub fn now() -> Timestamp {
    "2030-01-01T00:00:00Z".parse().unwrap()
}

fn authority() -> Authority {
    Authority::generate("team", &Profile::default(), now()).unwrap()
}

fn request_pem() -> String {
    new_request(KeyAlgorithm::P256).unwrap().1
}

pub fn sign(authority: &Authority, request: &str, lifetime: Duration, at: Timestamp) -> anyhow::Result<Certificate> {
    let terms = Terms { name: "developer", serial: Serial::random()?, now: at, not_after: at + lifetime };
    authority.sign_request(&VerifiedRequest::from_pem(request.as_bytes())?, terms, &Profile::default())
}

#[test]
fn takes_nothing_but_the_key_from_a_request() {
    let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, "admin");
    params.distinguished_name.push(DnType::OrganizationName, "system:masters");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let key = KeyPair::generate().unwrap();
    let authority = authority();
    let certificate = sign(&authority, &params.serialize_request(&key).unwrap().pem().unwrap(), HOUR, now()).unwrap();

    let parsed = certificate.parsed();
    assert_eq!(parsed.subject().to_string(), "CN=developer");
    assert!(!parsed.is_ca() && parsed.subject_alternative_name().unwrap().is_none());
    let usage = parsed.extended_key_usage().unwrap().unwrap().value;
    assert!(usage.client_auth && !usage.server_auth && !usage.any);
    assert_eq!(parsed.public_key().raw, key.subject_public_key_info());
    assert_eq!(parsed.issuer().as_raw(), authority.certificate.parsed().subject().as_raw());
    parsed.verify_signature(Some(authority.certificate.parsed().public_key())).unwrap();
    assert_eq!(certificate.not_after, now() + HOUR);
}

#[test]
fn the_same_key_gets_a_new_serial_each_time() {
    let (authority, request) = (authority(), request_pem());
    let [first, second] = [(); 2].map(|()| sign(&authority, &request, HOUR, now()).unwrap().serial());
    assert!(first != second && first.len() == 32);
}

#[test]
fn never_signs_past_the_end_of_the_ca() {
    let authority = authority();
    let end = authority.certificate.not_after;
    assert_eq!(sign(&authority, &request_pem(), HOUR * 2, end - HOUR).unwrap().not_after, end);
    assert!(sign(&authority, &request_pem(), HOUR, end).unwrap_err().to_string().contains("the CA ended"));
}

#[test]
fn a_server_certificate_serves_its_names_and_a_client_certificate_none() {
    let (authority, profile) = (authority(), Profile::default());
    let names = profile.tiller_names("team");
    let server = authority.new_identity("tiller", Usage::Server { names: &names }, &profile, now()).unwrap();
    assert!(server.serves(&["127.0.0.1".into(), "tiller-deploy.team.svc".into()], [&authority.certificate], now()));
    assert!(!server.serves(&["tiller-deploy.other".into()], [&authority.certificate], now()));
    assert!(!server.serves(&names, [&self::authority().certificate], now()));
    assert!(!server.certificate.parsed().extended_key_usage().unwrap().unwrap().value.client_auth);
    let client = authority.new_identity("127.0.0.1", Usage::Client, &profile, now()).unwrap();
    assert!(!client.serves(&[], [&authority.certificate], now()));
}

#[test]
fn a_namespace_whose_name_is_a_number_gets_a_certificate_that_serves() {
    let (authority, profile) = (authority(), Profile::default());
    for names in ["2024", "0xab"].map(|namespace| profile.tiller_names(namespace)) {
        let server = authority.new_identity("tiller", Usage::Server { names: &names }, &profile, now()).unwrap();
        assert!(server.serves(&names, [&authority.certificate], now()), "{names:?}");
    }
}

#[test]
fn a_replaced_ca_is_trusted_no_longer_even_if_it_has_clients() {
    let (old, new) = (authority(), Authority::generate("imported", &Profile::default(), now()).unwrap());
    let clients = Clients { live_issuers: [old.certificate.subject()].into(), ..Clients::default() };
    let mut lineage = Lineage::of(new.clone());
    lineage.replace(Lineage::of(old.clone()), &clients);
    lineage.settle(&clients, &Profile::default(), now()).unwrap();
    let [stand_in, imported] = lineage.client_authorities()[..] else { panic!() };
    assert!(stand_in.subject() == old.certificate.subject() && stand_in.key_id() != old.certificate.key_id());
    assert_eq!([imported, &lineage.client_issuer().certificate], [&new.certificate; 2]);
}

#[test]
fn reads_requests_as_people_save_them() {
    let pem = request_pem();
    let utf16: Vec<u8> = format!("\u{feff}{pem}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [
        pem.replace("CERTIFICATE REQUEST", "NEW CERTIFICATE REQUEST").replace('\n', "\r\n").into_bytes(),
        [b"Subject: caf\xe9\n".as_slice(), pem.as_bytes(), b"\ntrailing"].concat(),
        format!("\u{feff}{}{pem}", authority().certificate.pem()).into_bytes(),
        utf16,
    ] {
        VerifiedRequest::from_pem(&bytes).unwrap();
    }
}

#[test]
fn refuses_bad_requests_by_name() {
    let refusal = |text: String| VerifiedRequest::from_pem(text.as_bytes()).unwrap_err();
    let ed25519 = KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    let ed25519 = CertificateParams::default().serialize_request(&ed25519).unwrap().pem().unwrap();
    assert_eq!(refusal(ed25519), RequestError::UnsupportedKey("Ed25519".into()));
    assert_eq!(refusal(authority().certificate.pem()), RequestError::NoRequest);
    assert_eq!(refusal(request_pem() + &request_pem()), RequestError::Several);
    assert_eq!(refusal(request_pem() + &" ".repeat(65_536)), RequestError::TooLarge);
    let mut der = pem::parse(request_pem()).unwrap().into_contents();
    *der.last_mut().unwrap() ^= 1;
    assert_eq!(refusal(pem::encode(&pem::Pem::new("CERTIFICATE REQUEST", der))), RequestError::BadSignature);
}

#[test]
fn a_stored_ca_comes_back_whole_or_not_at_all() {
    let lineage = Lineage::generate("team", &Profile::default(), now()).unwrap();
    let files = lineage.to_files();
    assert_eq!(Lineage::from_files(&files).unwrap().to_files(), files);
    let fault = |name: &str, bytes: &[u8]| {
        let mut files = files.clone();
        files.insert(name.into(), bytes.into());
        format!("{:#}", Lineage::from_files(&files).err().unwrap())
    };
    assert!(fault("ca-1.key", authority().key_pem.as_bytes()).contains("does not match"));
    assert!(fault("generations.json", br#"{"format": 2, "generations": []}"#).contains("newer tillerguard"));
}

proptest! {
    #![proptest_config(crate::testing::seeded(500))]

    #[test]
    fn a_request_changed_anywhere_in_what_was_signed_is_refused(position in any::<prop::sample::Index>(), mask in 1..=255_u8) {
        use x509_parser::prelude::{FromDer, X509CertificationRequest};
        let mut der = pem::parse(request_pem()).unwrap().into_contents();
        let signed = X509CertificationRequest::from_der(&der).unwrap().1.certification_request_info.raw.len();
        der[3 + position.index(signed)] ^= mask;
        let changed = pem::encode(&pem::Pem::new("CERTIFICATE REQUEST", der));
        prop_assert!(VerifiedRequest::from_pem(changed.as_bytes()).is_err());
    }
}
