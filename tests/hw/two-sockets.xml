<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" allowed_cpuset="0x0000ffff" allowed_nodeset="0x00000007" cpuset="0x0000ffff" complete_cpuset="0x0000ffff" nodeset="0x00000007" complete_nodeset="0x00000007" gp_index="1">
    <object type="Package" os_index="0" cpuset="0x00000f0f" complete_cpuset="0x00000f0f" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="2">
      <object type="NUMANode" os_index="0" local_memory="68719476736" cpuset="0x00000f0f" complete_cpuset="0x00000f0f" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="3"/>
      <object type="Core" os_index="0" cpuset="0x00000101" complete_cpuset="0x00000101" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="4">
        <object type="PU" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="5"/>
        <object type="PU" os_index="8" cpuset="0x00000100" complete_cpuset="0x00000100" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="6"/>
      </object>
      <object type="Core" os_index="1" cpuset="0x00000202" complete_cpuset="0x00000202" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="7">
        <object type="PU" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="8"/>
        <object type="PU" os_index="9" cpuset="0x00000200" complete_cpuset="0x00000200" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="9"/>
      </object>
      <object type="Core" os_index="2" cpuset="0x00000404" complete_cpuset="0x00000404" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="10">
        <object type="PU" os_index="2" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="11"/>
        <object type="PU" os_index="10" cpuset="0x00000400" complete_cpuset="0x00000400" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="12"/>
      </object>
      <object type="Core" os_index="3" cpuset="0x00000808" complete_cpuset="0x00000808" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="13">
        <object type="PU" os_index="3" cpuset="0x00000008" complete_cpuset="0x00000008" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="14"/>
        <object type="PU" os_index="11" cpuset="0x00000800" complete_cpuset="0x00000800" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="15"/>
      </object>
      <object type="PCIDev" gp_index="16" pci_busid="0000:c1:00.0" pci_type="0302 [10de:1eb8] [0000:0000] a1" pci_link_speed="0.000000"/>
      <object type="PCIDev" gp_index="17" pci_busid="0000:c2:00.0" pci_type="0302 [10de:1eb8] [0000:0000] a1" pci_link_speed="0.000000"/>
      <object type="PCIDev" gp_index="18" pci_busid="0000:02:00.0" pci_type="0300 [102b:0536] [0000:0000] a1" pci_link_speed="0.000000"/>
    </object>
    <object type="Package" os_index="1" cpuset="0x0000f0f0" complete_cpuset="0x0000f0f0" nodeset="0x00000006" complete_nodeset="0x00000006" gp_index="19">
      <object type="NUMANode" os_index="1" subtype="GPUMemory" local_memory="17179869184" cpuset="0x0000f0f0" complete_cpuset="0x0000f0f0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="20"/>
      <object type="NUMANode" os_index="2" local_memory="68719476736" cpuset="0x0000f0f0" complete_cpuset="0x0000f0f0" nodeset="0x00000004" complete_nodeset="0x00000004" gp_index="21"/>
      <object type="Core" os_index="4" cpuset="0x00001010" complete_cpuset="0x00001010" nodeset="0x00000006" complete_nodeset="0x00000006" gp_index="22">
        <object type="PU" os_index="4" cpuset="0x00000010" complete_cpuset="0x00000010" nodeset="0x00000006" complete_nodeset="0x00000006" gp_index="23"/>
        <object type="PU" os_index="12" cpuset="0x00001000" complete_cpuset="0x00001000" nodeset="0x00000006" complete_nodeset="0x00000006" gp_index="24"/>
      </object>
      <object type="Core" os_index="5" cpuset="0x00002020" complete_cpuset="0x00002020" nodeset="0x00000006" complete_nodeset="0x00000006" gp_index="25">
        <object type="PU" os_index="5" cpuset="0x00000020" complete_cpuset="0x00000020" nodeset="0x00000006" complete_nodeset="0x00000006" gp_index="26"/>
        <object type="PU" os_index="13" cpuset="0x00002000" complete_cpuset="0x00002000" nodeset="0x00000006" complete_nodeset="0x00000006" gp_index="27"/>
      </object>
      <object type="Core" os_index="6" cpuset="0x00004040" complete_cpuset="0x00004040" nodeset="0x00000006" complete_nodeset="0x00000006" gp_index="28">
        <object type="PU" os_index="6" cpuset="0x00000040" complete_cpuset="0x00000040" nodeset="0x00000006" complete_nodeset="0x00000006" gp_index="29"/>
        <object type="PU" os_index="14" cpuset="0x00004000" complete_cpuset="0x00004000" nodeset="0x00000006" complete_nodeset="0x00000006" gp_index="30"/>
      </object>
      <object type="Core" os_index="7" cpuset="0x00008080" complete_cpuset="0x00008080" nodeset="0x00000006" complete_nodeset="0x00000006" gp_index="31">
        <object type="PU" os_index="7" cpuset="0x00000080" complete_cpuset="0x00000080" nodeset="0x00000006" complete_nodeset="0x00000006" gp_index="32"/>
        <object type="PU" os_index="15" cpuset="0x00008000" complete_cpuset="0x00008000" nodeset="0x00000006" complete_nodeset="0x00000006" gp_index="33"/>
      </object>
      <object type="PCIDev" gp_index="34" pci_busid="0000:1a:00.0" pci_type="0302 [10de:1eb8] [0000:0000] a1" pci_link_speed="0.000000"/>
      <object type="PCIDev" gp_index="35" pci_busid="0000:2a:00.0" pci_type="0302 [10de:1eb8] [0000:0000] a1" pci_link_speed="0.000000"/>
      <object type="PCIDev" gp_index="36" pci_busid="0000:03:00.0" pci_type="0300 [1a03:2000] [0000:0000] a1" pci_link_speed="0.000000"/>
    </object>
  </object>
</topology>
