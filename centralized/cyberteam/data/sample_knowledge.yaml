# A small knowledge base for trying the workflow out. It is model-labelled, and no intelligence.
#
# The ids and names of techniques and mitigations are from MITRE ATT&CK. (c) 2025 The MITRE
# Corporation. This work is reproduced and distributed with the permission of The MITRE Corporation.
# Their descriptions, examples and links are ours. All software, actors, campaigns, sponsors,
# products and CVEs are invented, and every address is one that is reserved for examples.
revoked: {T1562.001: T1685, T1086: T1059.001, T1193: T1566.001, T1100: T1505.003}

technique:
  - id: T1003.001
    name: LSASS Memory
    tactics: [credential-access]
    description: Credentials are read out of the memory of the LSASS process.
    examples: [The tool dumped LSASS memory to obtain password hashes.]
  - id: T1021.001
    name: Remote Desktop Protocol
    tactics: [lateral-movement]
    description: The intruder logs on to other hosts over RDP.
    examples: [They moved laterally between servers over RDP.]
  - id: T1027
    name: Obfuscated Files or Information
    tactics: [stealth]
    description: Code or strings are encoded, packed or encrypted so that they are hard to analyse.
    examples: [Its strings are obfuscated with XOR and base64.]
  - id: T1041
    name: Exfiltration Over C2 Channel
    tactics: [exfiltration]
    description: Stolen data leaves through the command and control channel.
    examples: [The collected documents were exfiltrated to the C2 server.]
  - id: T1053.003
    name: Cron
    tactics: [execution, persistence]
    description: A cron job runs code again at set times.
    examples: [An entry in the crontab restarts the implant every hour.]
  - id: T1053.005
    name: Scheduled Task
    tactics: [execution, persistence]
    description: A Windows scheduled task runs code at logon or at set times.
    examples: [It creates a scheduled task with schtasks for persistence.]
  - id: T1055
    name: Process Injection
    tactics: [stealth, privilege-escalation]
    description: Code is injected into another running process.
    examples: [The loader injects shellcode into svchost.exe.]
  - id: T1059.001
    name: PowerShell
    tactics: [execution]
    description: Commands and scripts are run with PowerShell.
    examples: [A macro launches powershell.exe with an encoded command.]
  - id: T1059.004
    name: Unix Shell
    tactics: [execution]
    description: Commands and scripts are run with bash or sh.
    examples: [They ran a bash script piped from curl to sh.]
  - id: T1068
    name: Exploitation for Privilege Escalation
    tactics: [privilege-escalation]
    description: A local vulnerability is exploited to gain higher privileges.
    examples: [A kernel exploit let them escalate privileges to root.]
  - id: T1070.004
    name: File Deletion
    tactics: [stealth]
    description: Files are deleted to leave no trace.
    examples: [The dropper deletes itself and its temporary files.]
  - id: T1071.001
    name: Web Protocols
    tactics: [command-and-control]
    description: Command and control traffic goes over HTTP or HTTPS.
    examples: [The backdoor beacons to its server over HTTPS.]
  - id: T1078
    name: Valid Accounts
    tactics: [initial-access, persistence]
    description: The intruder logs in with a real account.
    examples: [They signed in to the VPN with stolen credentials.]
  - id: T1083
    name: File and Directory Discovery
    tactics: [discovery]
    description: Files and directories are listed or searched.
    examples: [It enumerates drives and searches folders for documents.]
  - id: T1105
    name: Ingress Tool Transfer
    tactics: [command-and-control]
    description: Further tools are downloaded to the host.
    examples: [The script downloads a second payload from a remote server.]
  - id: T1110
    name: Brute Force
    tactics: [credential-access]
    description: Passwords are guessed by trying many.
    examples: [They used password spraying against the login portal.]
  - id: T1190
    name: Exploit Public-Facing Application
    tactics: [initial-access]
    description: A vulnerability in an internet-facing application is exploited to get in.
    examples: [The attackers exploited a flaw in a public web server for initial access.]
  - id: T1204.002
    name: Malicious File
    tactics: [execution]
    description: A user is led to open a file that runs code.
    examples: [The victim opened the document and enabled macros.]
  - id: T1486
    name: Data Encrypted for Impact
    tactics: [impact]
    description: Files are encrypted so that their owner cannot use them.
    examples: [The ransomware encrypts files and leaves a ransom note.]
  - id: T1490
    name: Inhibit System Recovery
    tactics: [impact]
    description: Backups and shadow copies are destroyed.
    examples: [It deletes volume shadow copies with vssadmin.]
  - id: T1505.003
    name: Web Shell
    tactics: [persistence]
    description: A script placed on a web server gives lasting access.
    examples: [They wrote a web shell to the web root.]
  - id: T1548.002
    name: Bypass User Account Control
    tactics: [privilege-escalation]
    description: UAC is bypassed so that a process runs elevated.
    examples: [A UAC bypass through fodhelper elevates the process.]
  - id: T1552.001
    name: Credentials In Files
    tactics: [credential-access]
    description: Passwords and keys are taken from files in which they are stored.
    examples: [They read database passwords and API keys from configuration files.]
  - id: T1555.003
    name: Credentials from Web Browsers
    tactics: [credential-access]
    description: Passwords that a browser has saved are stolen.
    examples: [The stealer collects saved passwords and cookies from browsers.]
  - id: T1560
    name: Archive Collected Data
    tactics: [collection]
    description: Data is compressed before it is taken.
    examples: [The files were packed into a zip archive.]
  - id: T1566.001
    name: Spearphishing Attachment
    tactics: [initial-access]
    description: An email carries a malicious attachment.
    examples: [Phishing emails with an attached document were sent to staff.]
  - id: T1567.002
    name: Exfiltration to Cloud Storage
    tactics: [exfiltration]
    description: Stolen data is uploaded to a cloud storage service.
    examples: [They uploaded the data to cloud storage with rclone.]
  - id: T1685
    name: Disable or Modify Tools
    tactics: [defense-impairment]
    description: Security tools are stopped or changed.
    examples: [It disables antivirus and Microsoft Defender.]

mitigation:
  - {id: M1017, name: User Training, description: Teach users to spot phishing., techniques: [T1003.001, T1204.002, T1566.001]}
  - {id: M1022, name: Restrict File and Directory Permissions, description: Limit who may read and write files., techniques: [T1552.001, T1685]}
  - {id: M1026, name: Privileged Account Management, description: Limit accounts with high privileges., techniques: [T1003.001, T1021.001, T1053.005, T1055, T1059.001, T1078, T1190, T1548.002]}
  - {id: M1027, name: Password Policies, description: Require strong and unique passwords., techniques: [T1078, T1110, T1552.001, T1555.003]}
  - {id: M1030, name: Network Segmentation, description: Keep parts of the network apart., techniques: [T1021.001, T1190]}
  - {id: M1031, name: Network Intrusion Prevention, description: Block known malicious traffic., techniques: [T1041, T1071.001, T1105, T1566.001]}
  - {id: M1032, name: Multi-factor Authentication, description: Require a second factor to log in., techniques: [T1021.001, T1078, T1110]}
  - {id: M1038, name: Execution Prevention, description: Let only approved code run., techniques: [T1059.001, T1059.004, T1204.002, T1685]}
  - {id: M1040, name: Behavior Prevention on Endpoint, description: Stop suspicious behaviour of processes., techniques: [T1003.001, T1027, T1055, T1204.002, T1486]}
  - {id: M1042, name: Disable or Remove Feature or Program, description: Remove software that is not needed., techniques: [T1021.001, T1059.001, T1505.003]}
  - {id: M1043, name: Credential Access Protection, description: Shield credentials in memory., techniques: [T1003.001]}
  - {id: M1047, name: Audit, description: Review systems and their settings., techniques: [T1053.003, T1053.005, T1548.002, T1552.001, T1560]}
  - {id: M1051, name: Update Software, description: Apply the vendor's patches., techniques: [T1068, T1190]}
  - {id: M1053, name: Data Backup, description: Keep backups out of reach., techniques: [T1486, T1490]}
  - {id: M1057, name: Data Loss Prevention, description: Detect sensitive data that leaves., techniques: [T1041, T1567.002]}

software:
  - {id: S9001, name: QuillDrop, aliases: [InkLoader], techniques: [T1027, T1055, T1059.001, T1105]}
  - {id: S9002, name: MothLantern, aliases: [LampRAT], techniques: [T1041, T1053.005, T1071.001, T1083]}
  - {id: S9003, name: HashHeron, techniques: [T1003.001, T1555.003]}
  - {id: S9004, name: BrineLock, aliases: [SaltCrypt], techniques: [T1486, T1490, T1685]}
  - {id: S9005, name: ReedShell, techniques: [T1059.004, T1505.003]}

actor:
  - id: G9001
    name: Velvet Cormorant
    aliases: [Cluster 914, Grey Wader]
    description: An invented espionage group that phishes ministries and energy companies.
    sponsor: Veldoria
    victims: [Norway, Estonia]
    sectors: [Government, Energy]
    software: [S9001, S9002, S9003]
    techniques: [T1566.001, T1059.001, T1071.001]
  - id: G9002
    name: Copper Stoat
    aliases: [BrineLock Crew]
    description: An invented extortion group that encrypts the files of hospitals and manufacturers.
    victims: [Canada, Ireland]
    sectors: [Healthcare, Manufacturing]
    software: [S9003, S9004]
    techniques: [T1078, T1110, T1486]
  - id: G9003
    name: Paper Newt
    description: An invented group that breaks into online shops through their web applications.
    country: Karsovia
    victims: [Brazil, Portugal]
    sectors: [Retail]
    software: [S9005]
    techniques: [T1190, T1505.003]

campaign:
  - {id: C9001, name: Operation Night Ledger, actors: [G9001], software: [S9001], indicators: [cdn.ledger-sync.example], cves: [CVE-2099-1001]}
  - {id: C9002, name: Operation Low Tide, actors: [G9002], software: [S9004], indicators: [198.51.100.77], cves: [CVE-2099-1003]}
  - {id: C9003, name: Operation Open Till, actors: [G9003], indicators: [static.till-cdn.example], cves: [CVE-2099-1002]}

advisory:
  - id: CVE-2099-1001
    name: Examplesoft Viewer Buffer Overflow
    description: Examplesoft Viewer for Windows has a buffer overflow in its parser of fonts.
    action: Update to version 7.2.
    links: [https://examplesoft.example/advisories/1001]
  - id: CVE-2099-1002
    name: Cartwheel Shop SQL Injection
    description: Cartwheel Shop, a Python storefront, has an SQL injection in its search of orders.
    action: Update to version 4.1.3, and change the database's passwords.
    links: [https://cartwheel.example/security/1002]
  - id: CVE-2099-1003
    name: Gatepost VPN Path Traversal
    description: The firmware of the Gatepost VPN appliance has a path traversal that discloses files.
    action: Install firmware 9.0.4, and reset all accounts.
    links: [https://gatepost.example/psirt/1003]
