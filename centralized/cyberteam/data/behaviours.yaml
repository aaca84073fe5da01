# The phrases by which the offline modules know a behaviour: regular expressions, in any case. A
# tilde stands for up to 60 characters of the same sentence.
file:
  about: files being written, changed, read or deleted
  cues:
    writes files: \b(drop(s|ped|ping)?|writ(es?|ten|ing)|wrote|sav(es|ed|ing)|cop(ies|ied|ying)|creat(es?|ed|ing)|plac(es|ed)|stor(es|ed))\b~(\b(files?|folders?|director(y|ies)|disk|payload|itself|DLL|executable|web shell)\b|[a-z]:\\|%\w+%|\s/\w+/)|\b(files?|payload|DLL) (is|are|was|were) (dropped|written|created|copied)
    deletes files: \b(delet(es?|ed|ing)|remov(es?|ed|ing)|wip(es?|ed|ing)|eras(es?|ed))\b~\b(files?|itself|folders?|shadow copies|backups?|disks?|installer|dropper)\b|\b(files?|backups?) (is|are|was|were) (deleted|wiped|removed)
    encrypts files: \bencrypt(s|ed|ing)? (all |the |their |its |every |user |shared )*(files?|documents|drives?|disks?|shares)\b|\b(files|documents) (are|were) encrypted|\bransom notes?\b
    searches files: \b(enumerat\w+|search\w*|lists?|listed|listing|scan(s|ned)?|collect(s|ing)|retriev\w+)\b~\b(files?|documents|folders?|director(y|ies)|drives)\b
    archives files: \b(compress\w*|archiv(es|ed|ing)|zipp\w+|packed|stag(es|ed))\b~\b(files|documents|data|archive|folder|records)\b
    changes files: \b(modif\w+|overwr\w+|renam\w+|replac\w+|append\w*)\b~\b(files?|binary|binaries|extension|boot record)\b
network:
  about: network traffic, such as command and control, downloads, scans or exfiltration
  cues:
    command and control: \b(beacon\w*|C2|C&C|command[- ]and[- ]control|call(s|ed)? (back|home)|reverse shell|checks? in with|communicat\w+ (with|via|over)|connect(s|ed|ing)? (back )?to)\b
    download: \b(download(s|ed|ing)?|fetch(es|ed))\b
    exfiltration: \bexfiltrat\w+|\b(upload\w*|sen(t|ds?)|transferr?\w*)\b(?! (an? |the |their )?(\w+ )?(web ?shell|backdoor|payload|implant|malware|tool))~\bto\b~\b(server|cloud|bucket|storage|attackers?)\b
    scanning: \b(port scan\w*|scan(s|ned|ning)?\b~\b(network|subnets?|ports?|hosts))\b
    lateral movement: \b(lateral(ly)?|pivot(s|ed|ing)?|(spreads?|moved)\b~\b(SMB|RDP|SSH|network|hosts|servers))\b
    tunnelling: \b(tunnel\w*|prox(y|ies|ied)|domain fronting)\b
credential:
  about: the theft or misuse of passwords, keys or other credentials
  cues:
    dumping: \b(dump\w*|read\w*|access\w*|extract\w*)\b~\b(lsass|SAM|ntds|hashes|LSA secrets|shadow file)\b|\b(credential dump\w*|DCSync)\b
    theft: \b(st(eal\w*|ole)|harvest\w*|dump\w*|extract\w*|collect\w*|captur\w+|read|reads|obtain\w*|took)\b~\b(credentials?|passwords?|cookies|tokens|(SSH|API|private|access) keys?)\b|\b(credentials|passwords) (are|were) (stolen|dumped|harvested)
    guessing: \b(brute[- ]?forc\w+|password[- ]spray\w*|credential stuffing|guess\w*\b~\bpasswords?)\b
    keylogging: \b(keylog\w+|keystrokes)\b
    ticket or hash abuse: \b(kerberoast\w*|pass[- ]the[- ](hash|ticket)|(golden|silver) ticket)\b
    use of stolen accounts: \b(stolen|compromised|valid|leaked|default) (\w+ )?(credentials|accounts?|passwords?)\b
execution:
  about: how code came to run, in which process and under which account
  cues:
    by a user: \b(open(s|ed|ing)|click(s|ed|ing)|enabl(es|ed|ing))\b~\b(attachment|document|link|shortcut|macros?|invoice)\b
    child process: \b(spawn\w*|launch(es|ed|ing)|child process|parent process)\b
    interpreter or loader: \b(r[au]ns?|running|execut\w+|start(s|ed)|invok\w+|load(s|ed)|us(es|ed|ing))\b~\b(powershell|cmd|bash|shell|scripts?|python|rundll32|regsvr32|mshta|wscript|wmi|commands?|payload|DLL)\b
    at a set time or at start: \b(scheduled tasks?|cron(tab| job)?|run key|startup folder|systemd (unit|service)|(creat|install|register)\w*\b~\bservice|at (logon|boot|startup))\b
    inside another process: \b(inject(s|ed|ing)?\b~\binto|side-?load\w*|process hollowing)\b
    under an account: \b(r[au]ns?|running|execut\w+)\b~\b(as|under) (the |a |an )?([\w-]+ )?(SYSTEM|root|administrator|user|account|www-data)\b
command:
  about: a command line or a script that was run
  cues:
    command: '`|\b(command line|one-liner|(ran|runs?|execut\w+|typed|issued)\b)'
escalation:
  about: gaining higher privileges
  cues:
    stated: \b(privilege[- ]escalation|(escalat|elevat)\w+\b~\b(privileges?|rights|to (root|SYSTEM|admin\w*))|(gain\w*|obtain\w*|bec[ao]me)\b~\b(root|SYSTEM|admin\w*) (access|privileges|rights|shell))\b
    UAC bypass: \b(UAC bypass|bypass\w*\b~\b(UAC|User Account Control)|fodhelper)\b
    token abuse: \b(token (impersonation|manipulation|theft)|(impersonat|duplicat)\w+\b~\btoken|SeDebugPrivilege)\b
    sudo or setuid: \b(sudoers|setuid|suid)\b
    privileged group: \badd(s|ed)?\b~\b(administrators|domain admins|wheel)\b
evasion:
  about: hiding from defences, or switching them off
  cues:
    obfuscation: \b(obfuscat\w+|packer|packed with|(base64|XOR)[- ]?(en(cod|crypt)\w+)|steganograph\w+|encrypted (strings|payload|configuration))\b
    impairs defences: \b(disabl\w+|turn(s|ed)? off|kill\w*|stopp?\w*|tamper\w*|bypass\w*|patch(es|ed)|uninstall\w*)\b~\b(anti-?virus|AV|defender|EDR|AMSI|ETW|firewall|logging|SELinux|security (tools?|products?|software)|endpoint protection)\b
    removes traces: \b(clear\w*|delet\w+|wip\w+|eras\w+|remov\w+)\b~\b(logs?|history|traces|itself)\b|\btimestomp\w*|\blogs (are|were) (cleared|deleted|wiped)
    masquerading: \b(masquerad\w+|disguis\w+|pos(es|ed|ing) as|mimic\w*|named to (look like|resemble))\b
    avoids analysis: \b(anti-(debug|vm|analysis)\w*|(check\w*|detect\w*)\b~\b(sandbox\w*|virtual machines?|debuggers?))\b
    hides: \b(rootkit|fileless|process hollowing|hidden (window|files?|folder|directory)|inject(s|ed|ing)?\b~\binto|(evad\w+|avoid\w*) detection)\b

# What a command line does, by its words. The second name is the task that goes on from it.
purposes:
  - [encoded, evasion, '\s-e(c|n\w*)?\s+[a-z0-9+/]{8}|FromBase64String|base64 (-d|--decode)|-decode\b']
  - [hidden window, evasion, '\s-w\w*\s+(hidden|1)\b']
  - [bypasses the execution policy, evasion, '\s-e\w+\s+bypass']
  - [clears logs, evasion, 'wevtutil\S*\s+cl\b|history -c|Clear-EventLog|rm\b.{0,60}/var/log']
  - [switches off defences, evasion, 'MpPreference|advfirewall.{0,60}off|setenforce 0']
  - [runs with higher rights, escalation, '\bsudo\b|\brunas\b|/ru\s+"?system|chmod\s+(u?\+s|4\d{3})']
  - [adds an administrator, escalation, 'group\s+"?(administrators|domain admins).{0,60}/add|usermod.{0,30}(sudo|wheel)']
  - [downloads, "", 'DownloadString|DownloadFile|Invoke-WebRequest|\b(curl|wget|iwr)\b|-urlcache|/transfer']
  - [runs fetched text, "", '\bIEX\b|Invoke-Expression|\|\s*(ba)?sh\b']
  - [destroys backups, "", 'delete\s+(shadows|catalog)|shadowcopy\s+delete|recoveryenabled\s+no']
  - [persists, "", 'schtasks\S*\s+/create|\bcrontab\b|CurrentVersion\\Run|\bsc\S*\s+create|systemctl enable']
  - [reads credentials, "", 'lsass|sekurlsa|ntdsutil|save\s+hklm\\(sam|security)|/etc/shadow']
  - [explores, "", '\b(whoami|ipconfig|tasklist|nltest|systeminfo|uname)\b|\bnet\s+(view|user|group)\b']
  - [copies data out, "", '\b(rclone|scp)\b']

crash: &crash '\b(denial[- ]of[- ]service|DoS|crash\w*|(kernel|system) panic|(device|system|server|service) to (hang|reboot|reload|restart))\b'

# Words that say what is wrong or what an attacker gains. Without them, or one of the cues of C, I
# and A below, or a weakness of remedies.yaml, no classifier gives a score.
harm: '\b(overflow|underflow|inject\w*|bypass\w*|disclos(e|es|ure)|leak\w*|expos(e|e[sd]|ure)|corrupt\w*|execut(e|e[sd]|ion)|circumvent\w*|unseriali[sz]\w+|link following|malicious code|gain\w* access|without authentication|impacts? (to|on) (the )?(confidentiality|integrity|availability)|escalat\w+|elevation|unauthori[sz]ed|spoof\w*|hijack\w*|tamper\w*|forgery|redirect\w*|inclusion|pollution|smuggling|confusion|dereference|out[- ]of[- ]bounds?|deadlock|race condition|clear-?text|plain-?text|(improper|insufficient|incorrect|missing|insecure|inadequate|uncontrolled|weak)(ly)? (?!details|information\b)\w+|(allow|let|enabl|permit)\w*\b~\b(attackers?|users?|actors?|apps?|process)\b~\bto (?!exploit)\w+|(may|able to|possible to|can|could|allows?|allowing) (be |\w+ly )?(block|chang|read|writ|access|modif|delet|remov|obtain|gain|view|caus|creat|decrypt|steal|upload)\w*|arbitrary|impersonat\w+|(does not|fail(s|ed|ure) to) (\w+ly )?(check|validate|verify|saniti[sz]e|escape|restrict|limit|enforce|invalidate|encode|handle|honou?r))\b'

# CVSS by rules: the first cue of a metric that is found decides it. A metric without a cue is
# assumed, from the weakness's usual vector in remedies.yaml if a weakness is named.
metrics:
  AV:
    - [P, '\bphysical(ly)? (access|proximate|attack)\w*']
    - [A, '\b(adjacent|bluetooth|same (local )?(network|subnet)|radio range)\b']
    - [L, '\blocal(ly)? (attack\w*|users?|access|privilege\w*|escalation|account)|\blocally\b|\bopen\w*\b~\b(file|document)\b|\bLinux kernel\b']
    - [N, '\b(remote(ly)?|over the (network|internet)|internet-facing|HTTP requests?)\b']
  AC:
    - [H, '\b(race condition|(man|machine|adversary)-in-the-middle|non-default configuration|difficult to exploit|complexity\b~\bhigh)\b']
  PR:
    - [N, '\b(unauthenticated|without (any )?(authentication|credentials|logging in)|pre-auth\w*|no (authentication|account|credentials))\b']
    - [H, '\b(high[- ]privileged?|(authenticated|logged-in) administrators?|(with|requires?|needs?) (admin\w*|root)[- ](level )?(access|privileges|rights))\b']
    - [L, '\b(authenticated|logged-in|low[- ]privileged?|local (users?|attackers?)|valid account|any user)\b']
  UI:
    - [N, '\b((no|without( any)?) user interaction|user interaction is not|zero-click)\b']
    - [R, '\b(user interaction|(trick|convinc|persuad|lur)\w+\b~\b(user|victim|admin\w*)|(user|victim)\b~\b(opens?|visits?|clicks?|views?))\b']
  S:
    - [C, '\b((sandbox|container|VM|guest) escape|escape\w*\b~\b(sandbox|container|virtual machine)|scope change)\b']
  C:
    - [H, &takeover '\b((arbitrary|remote) (code|commands?)|(code|command) execution|RCE|(execute|run) (\w+ )?(code|commands)|(gain|obtain)\w* (root|SYSTEM|admin\w*)|(escalation|elevation) of privileges?|take over|takeover|full control|(escalat|elevat)\w+\b~\bprivileges?|privilege escalation)\b']
    - [H, '\b((read|download|access)\w* (and \w+ )?(arbitrary|any)|(sensitive|confidential) (data|information|files)|information (disclosure|leak\w*|exposure))\b']
  I:
    - [H, *takeover]
    - [H, '\b(write|overwrite|modify|delete) (arbitrary|any)\b']
  A:
    - [H, *takeover]
    - [H, *crash]
