# General advice that we wrote, for a person to review. None of it is ever carried out.

# Settings that put one of ATT&CK's mitigations into practice.
control:
  - {id: mfa, name: Require multi-factor authentication, mitigations: [M1032, M1036], description: "Require phishing-resistant multi-factor authentication for VPN, RDP, mail and administrator accounts."}
  - {id: passwords, name: Reset exposed credentials, mitigations: [M1027, M1018], description: "Reset stolen passwords and keys, revoke sessions, and lock accounts after repeated failed logins."}
  - {id: lsass, name: Protect LSASS, mitigations: [M1043, M1025], description: "Run LSASS as a protected process, and turn on Credential Guard against credential dumping."}
  - {id: admins, name: Limit privileged accounts, mitigations: [M1026, M1052, M1015], description: "Remove standing administrator and sudo rights, and set User Account Control to always notify."}
  - {id: scripts, name: Constrain script execution, mitigations: [M1038, M1045, M1042], description: "Allow only signed scripts and approved programs, and put PowerShell in constrained language mode."}
  - {id: endpoint, name: Harden endpoint protection, mitigations: [M1040, M1049], description: "Turn on tamper protection, and block process injection and child processes of Office documents."}
  - {id: egress, name: Filter outbound traffic, mitigations: [M1031, M1037, M1020], description: "Send outbound web and DNS traffic through an inspecting proxy, and alert on regular beacons."}
  - {id: segments, name: Segment the network, mitigations: [M1030, M1035], description: "Deny SMB, RDP and SSH between workstations, and isolate public-facing servers."}
  - {id: mail, name: Filter attachments and links, mitigations: [M1021, M1017], description: "Quarantine mail attachments with macros, shortcuts or disk images, and warn users of the phishing lure."}
  - {id: backups, name: Keep offline backups, mitigations: [M1053], description: "Keep offline, immutable backups against encryption and wiping, and test a restore."}
  - {id: logs, name: Forward logs, mitigations: [M1029, M1047], description: "Forward event logs off each host at once, and audit new scheduled tasks, cron jobs and services."}
  - {id: permissions, name: Tighten permissions, mitigations: [M1022, M1024, M1044], description: "Make web roots, program folders and registry run keys read-only to ordinary and service accounts."}
  - {id: updates, name: Patch exposed software, mitigations: [M1051, M1016], description: "Update the vulnerable software on exposed servers first, then scan to confirm it."}
  - {id: exploits, name: Contain exploits, mitigations: [M1050, M1048], description: "Put a web application firewall before the application, and run it in a sandbox with exploit protection."}
  - {id: leaks, name: Watch for data leaving, mitigations: [M1057, M1041], description: "Alert on large uploads to cloud storage, and encrypt sensitive data at rest."}
  - {id: baseline, name: Apply a hardening baseline, mitigations: [M1028, M1054, M1033], description: "Enforce the vendor's hardening baseline, and allow software only from approved sources."}

# `action` shows the fix. Each of `rewrites` turns a quoted line of code into a safer one.
fix:
  - id: CWE-89
    name: SQL injection
    cue: \bSQL[- ]?injection|\bSQLi\b|\bin an SQL command
    vector: AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H
    description: Pass values as parameters of the query, never as part of its text.
    action: cursor.execute("SELECT * FROM items WHERE id = ?", (item_id,))
    rewrites:
      - ['execute\(f"([^"{]*?)''?\{([\w.]+)\}''?([^"{]*)"\)', 'execute("\1?\3", (\2,))']
      - ['execute\("([^"%]*?)''?%s''?([^"%]*)" % ([\w.]+)\)', 'execute("\1?\2", (\3,))']
      - ['execute\("([^"'']*)" \+ ([\w.]+)\)', 'execute("\1?", (\2,))']
  - id: CWE-79
    name: Cross-site scripting
    cue: \bcross[- ]site[- ]scripting|\bXSS\b
    vector: AV:N/AC:L/PR:N/UI:R/S:C/C:L/I:L/A:N
    description: Escape untrusted text for the place in the page where it is written.
    action: element.textContent = userInput;
    rewrites:
      - ['\.innerHTML\b', .textContent]
      - ['echo (\$_(?:GET|POST|REQUEST)\[[^\]]+\])', 'echo htmlspecialchars(\1, ENT_QUOTES)']
  - id: CWE-352
    name: Cross-site request forgery
    cue: \bcross[- ]site request forgery|\b[CX]SRF\b
    vector: AV:N/AC:L/PR:N/UI:R/S:U/C:H/I:H/A:H
    description: Require a secret token of the session in every request that changes state.
    action: |-
      if not hmac.compare_digest(form["csrf_token"], session["csrf_token"]):
          raise PermissionError("bad token")
  - id: CWE-78
    name: Command injection
    cue: \b(command|shell) injection|\bin an? (OS )?command\b
    vector: AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H
    description: Start programs with a list of arguments, and without a shell.
    action: subprocess.run(["program", "--", argument], check=True)
    rewrites:
      - ['os\.system\("([\w ./-]+) " \+ ([\w.]+)\)', 'subprocess.run([*"\1".split(), "--", \2], check=True)']
  - id: CWE-22
    name: Path traversal
    cue: \b(path|directory) traversal
    vector: AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:N/A:N
    description: Resolve the path, and refuse it unless it lies under the intended folder.
    action: |-
      path = (root / name).resolve()
      if not path.is_relative_to(root.resolve()):
          raise PermissionError(name)
  - id: CWE-502
    name: Deserialization of untrusted data
    cue: \bdeseriali[sz]\w+|\bobject injection
    vector: AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H
    description: Read untrusted input with a parser that builds plain data only.
    action: data = json.loads(body)
    rewrites:
      - ['yaml\.(?:unsafe_)?load\(([\w.]+)(?:, *(?:Loader=)?[\w.]+)?\)', 'yaml.safe_load(\1)']
  - id: CWE-434
    name: Unrestricted file upload
    cue: \b(unrestricted|arbitrary) (file )?upload|\bupload\w* (of )?arbitrary files?
    vector: AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H
    description: Allow a few types, choose the name yourself, and store files outside the web root.
    action: |-
      if (suffix := Path(upload.filename).suffix.lower()) not in {".png", ".jpg", ".pdf"}:
          raise ValueError("type not allowed")
      target = uploads / (secrets.token_hex(16) + suffix)
  - id: CWE-918
    name: Server-side request forgery
    cue: \bserver[- ]side request forgery|\bSSRF\b
    vector: AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:N/A:N
    description: Fetch only from a list of allowed hosts, and follow no redirect.
    action: |-
      if urlsplit(url).hostname not in ALLOWED_HOSTS:
          raise PermissionError(url)
  - id: CWE-611
    name: XML external entities
    cue: \bXXE\b|\bexternal entit(y|ies)
    vector: AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:N/A:N
    description: Parse XML without resolving entities.
    action: parser = etree.XMLParser(resolve_entities=False, no_network=True)
    rewrites:
      - [resolve_entities=True, resolve_entities=False]
  - id: CWE-787
    name: Buffer overflow
    cue: \b(buffer|heap|stack)([- ]based buffer)? overflow|\bout[- ]of[- ]bounds write|\bmemory corruption
    vector: AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H
    description: Check each length against the size of the buffer before writing.
    action: |-
      if (length > sizeof buffer) return -EINVAL;
      memcpy(buffer, input, length);
    rewrites:
      - ['\bstrcpy\((\w+), *([\w>.-]+)\)', 'snprintf(\1, sizeof \1 /* of an array */, "%s", \2)']
  - id: CWE-125
    name: Out-of-bounds read
    cue: \bout[- ]of[- ]bounds read|\bover-?read
    vector: AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:N/A:N
    description: Check the offset and the length against the data that is there.
    action: if (offset > size || length > size - offset) return -EINVAL;
  - id: CWE-416
    name: Use after free
    cue: \buse[- ]after[- ]free|\bdouble[- ]free
    vector: AV:L/AC:L/PR:L/UI:N/S:U/C:H/I:H/A:H
    description: Give the object one owner, and clear the pointer when it is freed.
    action: |-
      free(item);
      item = NULL;
  - id: CWE-476
    name: Null pointer dereference
    cue: \bnull[- ]pointer
    vector: AV:N/AC:L/PR:N/UI:N/S:U/C:N/I:N/A:H
    description: Check the pointer before it is used.
    action: if (item == NULL) return -EINVAL;
  - id: CWE-190
    name: Integer overflow
    cue: \binteger (overflow|underflow|wraparound)
    vector: AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H
    description: Use checked arithmetic for sizes.
    action: if (__builtin_mul_overflow(count, size, &total)) return -EOVERFLOW;
  - id: CWE-862
    name: Missing authentication or authorisation
    cue: \b(missing|improper|broken|incorrect) (authenti|authori|access control)\w*|\b(authentication|authori[sz]ation) bypass
    vector: AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:N
    description: Check on the server, for every request, who asks and whether they may.
    action: |-
      if not (user.is_authenticated and user.may(action, resource)):
          raise PermissionError(action)
  - id: CWE-798
    name: Hard-coded credentials
    cue: \bhard[- ]?coded (\w+ )?(credentials?|passwords?|keys?)
    vector: AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H
    description: Replace the secret, and read the new one from the environment or a vault.
    action: password = os.environ["SERVICE_PASSWORD"]
  - id: CWE-295
    name: Improper certificate validation
    cue: \bcertificate (validation|verification)|\b(validate|verify) (\w+ ){0,2}certificates?
    vector: AV:N/AC:H/PR:N/UI:N/S:U/C:H/I:H/A:N
    description: Verify the peer's certificate and its name.
    action: context = ssl.create_default_context()
    rewrites:
      - [verify=False, verify=True]
  - id: CWE-400
    name: Resource exhaustion
    cue: \bresource (consumption|exhaustion)|\bmemory leak|\binfinite loop
    vector: AV:N/AC:L/PR:N/UI:N/S:U/C:N/I:N/A:H
    description: Put a limit on the size of each input, and on the time spent on it.
    action: |-
      if len(body := stream.read(LIMIT + 1)) > LIMIT:
          raise ValueError("too large")

# The description holds the platforms that the tool updates, and nothing else.
tool:
  - {id: wsus, name: Windows Server Update Services, aliases: [WSUS, Windows Update], description: Windows Exchange SharePoint IIS Outlook}
  - {id: intune, name: Microsoft Intune, aliases: [Intune, Configuration Manager, SCCM], description: Windows Microsoft Edge}
  - {id: apt, name: APT, aliases: [apt-get, unattended-upgrades], description: Debian Ubuntu Linux}
  - {id: dnf, name: DNF, aliases: [yum], description: RHEL Fedora CentOS Rocky Linux}
  - {id: zypper, name: Zypper, description: SUSE openSUSE SLES Linux}
  - {id: livepatch, name: Kernel live patching, aliases: [Livepatch, kpatch], description: Linux kernel}
  - {id: softwareupdate, name: Apple Software Update, aliases: [softwareupdate, Jamf], description: macOS iOS iPadOS Safari Apple}
  - {id: android, name: Android system updates, description: Android}
  - {id: browser, name: Managed browser updates, description: Chrome Chromium Firefox}
  - {id: pip-audit, name: pip-audit, aliases: [pip], description: Python PyPI Django Flask}
  - {id: npm-audit, name: npm audit, aliases: [npm], description: npm Nodejs Node}
  - {id: maven, name: Maven Versions Plugin, aliases: [Maven], description: Java Maven Log4j Struts Tomcat}
  - {id: composer, name: Composer, description: PHP Laravel Symfony Drupal}
  - {id: wp-cli, name: WP-CLI, description: WordPress WooCommerce}
  - {id: bundler-audit, name: bundler-audit, aliases: [Bundler], description: Ruby Rails RubyGems}
  - {id: govulncheck, name: govulncheck, description: Golang}
  - {id: cargo-audit, name: cargo audit, description: Rust crate}
  - {id: nuget, name: NuGet, description: NuGet dotnet ASP}
  - {id: trivy, name: Trivy, description: Docker container Kubernetes Helm}
  - {id: vlcm, name: vSphere Lifecycle Manager, description: VMware ESXi vCenter vSphere}
  - {id: opatch, name: OPatch, description: Oracle WebLogic}
  - {id: firmware, name: The vendor's firmware updater, aliases: [fwupd], description: firmware router appliance BIOS UEFI FortiOS Junos}
