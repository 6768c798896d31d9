//! A rig's own certificate authority. Its certificates never expire, so no host needs the right
//! time; a name loses its rights when it leaves the rig.

use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, SanType,
};

use crate::bus::Tls;

pub const KEY_FILE: &str = "authority.key";

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: String,
}

/// Replaces a file in one step. Nobody else can read it in between.
pub fn write(path: &Path, text: &str, mode: u32) -> Result<()> {
    let replace = || -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
        file.write_all(text.as_bytes())?;
        if let Ok(old) = path.metadata() {
            // Only root can give a file away, but a member can keep its group.
            fchown(&file, None, Some(old.gid()))
                .and(fchown(&file, Some(old.uid()), None))
                .ok();
        }
        file.as_file()
            .set_permissions(PermissionsExt::from_mode(mode))?;
        file.as_file().sync_all()?;
        Ok(file.persist(path).map(drop)?)
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Authority {
    /// Makes the key, unless it is there.
    pub fn open(file: &Path) -> Result<Self> {
        if !file.try_exists()? {
            write(file, &KeyPair::generate()?.serialize_pem(), 0o600)?;
        }
        let read = || -> Result<_> { Ok(KeyPair::from_pem(&std::fs::read_to_string(file)?)?) };
        let key = read().with_context(|| format!("cannot read {}", file.display()))?;

        // Name and key make the authority, so a certificate signed afresh is as good as the first.
        let mut params = named("Tactus authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self {
            certificate: params.self_signed(&key)?.pem(),
            issuer: Issuer::new(params, key),
        })
    }

    /// Only a certificate with an address can serve, so a person cannot pose as a host.
    pub fn issue(&self, name: &str, address: Option<IpAddr>) -> Result<Tls> {
        let (mut params, key) = (named(name), KeyPair::generate()?);
        params.is_ca = IsCa::ExplicitNoCa;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        if let Some(address) = address {
            params
                .extended_key_usages
                .push(ExtendedKeyUsagePurpose::ServerAuth);
            params.subject_alt_names = vec![SanType::IpAddress(address)];
        }

        let certificate = BASE64_STANDARD.encode(params.signed_by(&key, &self.issuer)?.pem());
        let key = BASE64_STANDARD.encode(key.serialize_pem());
        Ok(Tls {
            root_ca_certificate_base64: BASE64_STANDARD.encode(&self.certificate),
            listen_certificate_base64: address.map(|_| certificate.clone()),
            listen_private_key_base64: address.map(|_| key.clone()),
            connect_certificate_base64: certificate,
            connect_private_key_base64: key,
        })
    }
}
